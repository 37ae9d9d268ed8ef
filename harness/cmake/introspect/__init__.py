"""Asks CMake and ninja about the targets and commands of a configured build."""
