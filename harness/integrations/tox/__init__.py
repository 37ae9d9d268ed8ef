"""The tox plugin, which offers a matrix's cells as tox environments."""
