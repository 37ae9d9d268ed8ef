"""Chooses which git-ignored files go into an archive or to a cluster."""
