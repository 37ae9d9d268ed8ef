"""Lists and runs the cases of a GoogleTest binary."""
