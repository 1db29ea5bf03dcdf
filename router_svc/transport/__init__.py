"""REST and MCP over HTTP. A transport decodes a request, calls an operation, and encodes."""
