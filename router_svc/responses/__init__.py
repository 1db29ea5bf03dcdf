"""Converts a skill's result into a response for a model."""
