"""The host: processes, slots, GPUs, locks and files."""
