"""The host's operating system: processes, files, locks, limits and git."""
