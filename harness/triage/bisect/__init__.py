"""Narrows a failure down to a compiler version, a commit, a source file or an optimiser pass."""
