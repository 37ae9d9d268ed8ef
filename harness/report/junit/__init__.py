"""Writes a run as JUnit XML, and reads the JUnit files of other tools."""
