"""The router's snapshot of the registry, and each caller's access to its skills."""
