"""Quotes the text of a project or a compiler in a bug report, so that it stays text."""

import re

from harness.report import one_line, printable


def code_block(text: str, language: str) -> str:
    """Return the text as a fenced block."""
    fence = _fence(text, 3)
    return f"{fence}{language}\n{printable(text).strip()}\n{fence}"


def code_span(text: str) -> str:
    """Return the text as code within one line."""
    fence = _fence(text, 1)
    return f"{fence} {one_line(text)} {fence}"


def _fence(text: str, least: int) -> str:
    """Return a Markdown fence that is longer than any run of backticks in the text."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
