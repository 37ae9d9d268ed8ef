"""The experiments that tell whether a failure is the project's or the harness's."""
