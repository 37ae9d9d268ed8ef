"""Everything that reads a CMake project, or that configures, audits or builds one cell of it."""
