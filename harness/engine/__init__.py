"""Plans a matrix, and takes its cells through the stages."""
