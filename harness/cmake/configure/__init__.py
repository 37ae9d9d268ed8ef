"""Configures a cell with CMake, unless none of the inputs has changed."""
