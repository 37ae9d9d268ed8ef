"""The doors onto load, plan and run."""
