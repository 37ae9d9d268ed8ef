"""What Windows does its own way. `posix/` has the same modules and names."""
