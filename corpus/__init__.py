"""Real projects, run through the harness and through plain CMake and CTest, and compared."""
