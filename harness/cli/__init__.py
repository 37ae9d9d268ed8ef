"""The command line: the commands, grouped by subject, and the options that they share."""
