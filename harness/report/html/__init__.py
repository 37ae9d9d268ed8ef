"""The HTML report: one self-contained page, with its templates, styles and scripts."""
