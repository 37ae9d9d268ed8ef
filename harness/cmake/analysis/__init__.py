"""Reads a project's CMake files without running them, and infers what its cells need."""
