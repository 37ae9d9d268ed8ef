"""Runs a cell's binaries and their batches, and follows up each failure."""
