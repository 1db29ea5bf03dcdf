"""The implementations of `Backend`: HTTP endpoints, MCP servers, executors and composites."""
