"""Finds the errors and warnings in the output of CMake, ninja and the compilers."""
