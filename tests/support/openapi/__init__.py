"""Checks imported skills against their OpenAPI document, with no code of the importer."""
