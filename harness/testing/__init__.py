"""Finds a build's tests, runs them and judges them."""
