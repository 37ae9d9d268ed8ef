"""Installs toolchains from conda-forge, and pins them in a lock file."""
