"""Manages the files that tests write: scratch and temporary directories, and snapshots."""
