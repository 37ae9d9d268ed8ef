"""Divides a binary's cases into batches by their measured times."""
