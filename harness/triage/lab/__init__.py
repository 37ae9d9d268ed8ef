"""Conducts experiments, and remembers how they ended."""
