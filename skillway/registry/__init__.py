"""Generated from proto/skillway/registry."""
