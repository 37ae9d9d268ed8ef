"""Resolves a cell into a build configuration, or into the reason that it has none."""
