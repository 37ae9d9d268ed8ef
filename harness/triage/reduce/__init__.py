"""Makes a compiler's failure small enough to report."""
