"""Stores the results of past runs, and compares a new run with them."""
