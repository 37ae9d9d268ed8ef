"""The reports of a run, all made from its journal: terminal, HTML, JUnit, JSON and GitHub."""
