"""Reads a matrix file, checks it against the schema, and normalises its values."""
