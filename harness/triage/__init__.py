"""Finds out, by experiment, why a run's cells are red."""
