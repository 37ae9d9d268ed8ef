"""Lists a project's sources, and gives each cell its own copy of them."""
