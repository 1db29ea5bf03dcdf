"""The stages that run between validation and the claim, each for the versions that need it."""
