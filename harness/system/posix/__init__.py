"""What Linux and macOS do their own way. `windows/` has the same modules and names."""
