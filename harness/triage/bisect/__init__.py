"""Narrows a failure down to a version, a commit, a file or a pass."""
