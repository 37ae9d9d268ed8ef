"""Builds a configured cell, or a dependency, with ninja and the compiler launcher."""
