"""Reads the GPU kernels in built files: their machine code and the resources that they use."""
