"""Shares the host's cores, memory and GPUs among builds and tests."""
