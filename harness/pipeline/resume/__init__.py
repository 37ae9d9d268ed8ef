"""Decides whether an interrupted run can be resumed, and which of its results still stand."""
