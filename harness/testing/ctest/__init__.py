"""Reads a project's tests and settings from CTest, and applies CTest's rules."""
