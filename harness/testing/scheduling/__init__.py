"""Decides when a test process may start, and records when it ran."""
