"""Finds the files and shared libraries that the tests of a built cell depend on."""
