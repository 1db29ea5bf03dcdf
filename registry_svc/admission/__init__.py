"""Validation of manifests before publication, without I/O."""
