"""Generates manifests from existing API descriptions."""
