"""Keeps credentials out of a run folder."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from msgspec import Struct, structs

MASKED = "***"

_S = TypeVar("_S", bound=Struct)

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|KEYS?(_|$)", re.IGNORECASE)
_URL_CREDENTIALS = r"(?<=://)[^/\s@]+(?=@)"
# Shorter values, such as `1` or `true`, are switches, and masking them would shred the text.
_SHORTEST = 6
# Ids, names and verdicts are keys, and stay as they are.
_FREE_TEXT = frozenset(
    {"command", "file", "flags", "message", "notes", "output", "reason", "text"}
    | {"evidence", "reproduce", "title"}
)


def is_secret(name: str, value: str) -> bool:
    named = _SECRET_NAME.search(name) and len(value) >= _SHORTEST
    return bool(named or re.search(_URL_CREDENTIALS, value))


class Mask:
    """`rename` is done to the same text, to have it name the user's own files."""

    def __init__(
        self, variables: Iterable[tuple[str, str]], rename: Callable[[str], str] = str
    ) -> None:
        self._rename = rename
        # By line, since logs are masked a line at a time.
        secrets = {
            line
            for name, value in variables
            if _SECRET_NAME.search(name)
            for line in value.splitlines()
            if len(line) >= _SHORTEST
        }
        longest_first = map(re.escape, sorted(secrets, key=len, reverse=True))
        self._pattern = re.compile("|".join([_URL_CREDENTIALS, *longest_first]))

    def text(self, text: str) -> str:
        is_command = text.startswith("$ ")
        return self._pattern.sub(MASKED, text if is_command else self._rename(text))

    def record(self, record: _S) -> _S:
        """A copy with its free text masked, at any depth."""
        fields = structs.asdict(record).items()
        return type(record)(**{name: self._field(name, value) for name, value in fields})

    def _field(self, name: str, value: Any) -> Any:
        if isinstance(value, Struct):
            return self.record(value)
        # These may be millions long, and have next to no free text that is not masked yet.
        if name in ("cases", "changes"):
            return value
        if name == "results":
            return tuple(
                self.record(r) if r.message or r.output or r.attempts else r for r in value
            )
        if isinstance(value, tuple):
            return tuple(self._field(name, item) for item in value)
        return self.text(value) if name in _FREE_TEXT and isinstance(value, str) else value
