"""Builds a cell with MSBuild, for the Visual Studio generators."""
