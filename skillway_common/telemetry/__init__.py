"""Tracing and logging for every service."""
