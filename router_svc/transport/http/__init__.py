"""The HTTP server and its middleware. No other package of the router imports the server."""
