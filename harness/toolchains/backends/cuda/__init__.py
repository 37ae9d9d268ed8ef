"""Finds or installs a CUDA toolkit, checks it against the cell, and lists NVIDIA's GPUs."""
