"""State that routers share: the interface, and its SQLite and Redis adapters."""
