"""Compares the kernels, binaries and benchmarks of two builds."""
