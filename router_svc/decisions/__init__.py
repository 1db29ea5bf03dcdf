"""The decision log: a port, its SQLite adapter, and what feeds it."""
