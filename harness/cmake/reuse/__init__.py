"""The evidence that lets a run skip a configure or a build."""
