"""Streams changes to routers, and tracks the position that each router has applied."""
