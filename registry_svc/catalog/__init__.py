"""The registry's state, and the plans that change it."""
