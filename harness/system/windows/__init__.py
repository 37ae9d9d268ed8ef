"""The implementations for Windows. `posix/` has the same modules and names."""
