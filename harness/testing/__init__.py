"""Finds a build's tests, runs them, and gives each case a verdict."""
