"""The rules that turn the attempts at a case into its one result."""
