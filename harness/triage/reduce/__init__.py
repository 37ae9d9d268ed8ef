"""Reduces a source that a compiler crashes on or rejects, until it is small enough to report."""
