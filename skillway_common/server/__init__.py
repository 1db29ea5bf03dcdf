"""The server infrastructure that every service shares."""
