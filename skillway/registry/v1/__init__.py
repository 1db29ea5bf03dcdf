"""Version 1 of the registry's wire contract."""
