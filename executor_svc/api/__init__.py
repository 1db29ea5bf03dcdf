"""The executor's stream to routers, and its probes."""
