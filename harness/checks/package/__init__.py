"""Installs a cell, and builds programs against the package in another place."""
