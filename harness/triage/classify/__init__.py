"""Classifies a failure, for example as a compiler crash, undefined behaviour or wrong code."""
