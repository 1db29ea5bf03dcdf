"""The revisioned key-value store: its interface, and the SQLite and etcd implementations."""
