"""The cache: its layout, its size limit, its integrity, and the downloads that fill it."""
