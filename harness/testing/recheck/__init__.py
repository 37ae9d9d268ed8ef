"""The experiments that show whether the project or the harness caused a failure."""
