"""Finds secrets in text and replaces them, before the text is stored or shown."""
