"""Configures, audits and builds one cell."""
