"""Holds the stages of a cell, one in each file."""
