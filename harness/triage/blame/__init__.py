"""Decides what kind of fault a failure is."""
