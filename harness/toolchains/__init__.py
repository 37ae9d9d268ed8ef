"""Finds, identifies and installs the programs that realise a cell."""
