"""Prints plans, progress, summaries, changes and findings on the terminal."""
