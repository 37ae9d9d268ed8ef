"""Compares the kernels of two sides."""
