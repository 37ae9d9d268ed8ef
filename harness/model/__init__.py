"""The records, events and errors that all the other packages share."""
