"""Registers this executor with the registry, and reports when it drains or stops."""
