"""The compiler families, and how the host's compilers are found and identified."""
