"""Decides which GPUs a binary may use, and how many processes may share one."""
