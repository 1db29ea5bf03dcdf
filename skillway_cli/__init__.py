"""The `skillway` command. It imports a service only when a command needs it."""
