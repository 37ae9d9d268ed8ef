"""Checks that a configured build really is what its cell says."""
