"""`harness export`: the cells, written for other tools."""
