"""Parses the numbers that frameworks write, in whatever locale the program has set."""

import re

_SECONDS = re.compile(r"(\d[^e]{0,20}?)(?:[.,](\d{1,20}))?(e[-+]\d{1,2})?s?", re.ASCII)


def seconds(text: str) -> float:
    """Parse a duration. Return 0 for any other text, since a bad time should not fail a case."""
    if not (found := _SECONDS.fullmatch(text)):
        return 0.0
    return float(f"{digits(found[1])}.{found[2] or 0}{found[3] or ''}")


def digits(text: str) -> str:
    """Return the digits of a whole number, without its thousands separators."""
    return re.sub(r"[^0-9]", "", text)
