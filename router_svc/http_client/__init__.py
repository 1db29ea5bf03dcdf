"""The HTTP client, with egress checks and credentials. No other router package imports it."""
