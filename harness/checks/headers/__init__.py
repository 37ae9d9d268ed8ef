"""Finds a project's public headers, and compiles each of them alone."""
