"""Stores a run's results: its directory, its journal and the history, with secrets redacted."""
