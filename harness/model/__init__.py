"""The records, events and errors that every other package speaks in."""
