"""The pytest plugin, which collects a matrix as cells and cases."""
