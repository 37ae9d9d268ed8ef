"""Checks that a compiler has SYCL, and lists its runtime's devices."""
