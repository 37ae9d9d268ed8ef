"""The implementations for Linux and macOS. `windows/` has the same modules and names."""
