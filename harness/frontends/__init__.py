"""The command line, the exports, and the plugins for nox, pytest and tox."""
