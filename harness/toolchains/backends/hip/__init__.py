"""Finds ROCm and a compiler for HIP, and lists AMD's GPUs."""
