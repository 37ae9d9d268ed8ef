"""Starts one test process, monitors it, and collects its results."""
