"""Holds the state and messages of a multi-turn dialogue."""
