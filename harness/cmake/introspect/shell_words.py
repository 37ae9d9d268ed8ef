"""Splits ninja's commands into words, as `shlex.split` does but many times faster."""

import re
import shlex
from functools import lru_cache

_QUOTING = re.compile(r"""["'\\]""")
# A quote or a backslash that is left over begins a last word, which shlex then refuses.
_WORD = re.compile(r"""(?s)(?:[^ \t\r\n"'\\]++|\\.|"(?:[^"\\]++|\\.)*+"|'[^']*+')++|["'\\].*""")


def split_command(command: str) -> list[str]:
    """Return the words of a POSIX shell's command. Raise ValueError if a quote is not closed."""
    return [_unquoted(word) if _QUOTING.search(word) else word for word in _WORD.findall(command)]


@lru_cache(4096)
def _unquoted(word: str) -> str:
    return shlex.split(word)[0]
