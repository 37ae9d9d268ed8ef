"""Finds a build's binaries, and selects the cases to run."""
