"""Finds the benchmarks of two builds, runs them in turns, and judges which became slower."""
