"""Numbers as frameworks write them: through streams, in whatever locale the program has set."""

import re

_SECONDS = re.compile(r"(\d[^e]{0,20}?)(?:[.,](\d{1,20}))?(e[-+]\d{1,2})?s?", re.ASCII)


def seconds(text: str) -> float:
    """0 for what is no duration. A time is not worth a verdict."""
    if not (found := _SECONDS.fullmatch(text)):
        return 0.0
    return float(f"{digits(found[1])}.{found[2] or 0}{found[3] or ''}")


def digits(text: str) -> str:
    """A whole number without the marks between its thousands."""
    return re.sub(r"[^0-9]", "", text)
