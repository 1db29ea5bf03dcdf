"""The manifest's model, schemas and file formats."""
