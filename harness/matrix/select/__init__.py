"""Chooses among a matrix's cells: by glob, by pairs of values, or by shard."""
