"""The MCP client that routers, executors and the importer share, and the protocol's constants."""
