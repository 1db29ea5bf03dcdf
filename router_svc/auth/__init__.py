"""Authentication by API key or JWT, and the rules on what a caller may access."""
