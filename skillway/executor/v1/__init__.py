"""Version 1 of the executor's wire contract."""
