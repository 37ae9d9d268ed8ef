"""Views of a run, all made from its events."""
