"""Extracts a skill's arguments from a sentence, and reports the parts that remain unread."""
