"""Builds a cell with GNU make, and recognises the projects that need it."""
