"""Exports a matrix's cells as CMake presets, and as workflows for GitHub Actions and GitLab CI."""
