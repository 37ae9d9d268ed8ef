"""The libraries and tools that a cell needs besides its compilers."""
