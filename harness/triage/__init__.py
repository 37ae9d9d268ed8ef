"""Finds out why a run's cells are red, by running experiments on them."""
