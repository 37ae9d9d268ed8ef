"""Runs test processes under compute-sanitizer, and gives each report to its case."""
