"""Merges run directories and JUnit files into one run."""
