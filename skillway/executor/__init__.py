"""Generated from proto/skillway/executor."""
