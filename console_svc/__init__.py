"""The web console: a client of the registry and the router, with no API key of its own."""
