"""Detects secrets and financial or government identifiers, by name, format and context."""

from skillway.secret_detection.names import is_secret_name, is_sensitive_name

__all__ = ["is_secret_name", "is_sensitive_name"]
