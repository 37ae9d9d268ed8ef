"""The stages of a cell, one to a file."""
