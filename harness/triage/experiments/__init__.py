"""Runs triage's experiments, and caches their results."""
