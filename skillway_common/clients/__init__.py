"""Clients of the registry, of the decision log, and of stdio MCP servers."""
