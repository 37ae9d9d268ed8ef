"""Keeps credentials out of a run folder."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from msgspec import Struct, structs

MASKED = "***"

_S = TypeVar("_S", bound=Struct)

_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|KEYS?(_|$)|_PWD$"
    r"|(^|_)(AUTH|AUTHORIZATION|JWT|PASS|PAT)$",
    re.IGNORECASE,
)
_URL = re.compile(r"://\S+")
# Within a URL: `user:password@`, a conda channel's `/t/token/`, and `?private_token=...`.
_IN_URL = re.compile(
    r"(?P<user>(?<=://)[^/]+(?=@))|(?<=/t/)(?P<channel>(?=[a-z-]*\d)[a-z\d-]{16,})(?=/)"
    r"|(?P<name>[?&#][\w.-]{0,40}(?:token|secret|password|credential|key|sig|signature|auth|jwt)=)"
    r"(?P<value>[^&#'\"<>)]+)",
    re.IGNORECASE,
)
# curl, and so CMake, logs this header, which holds a URL's password in base64.
_HEADER = re.compile(r"(authorization: *(?:basic|bearer|token) +)[\w.~+/=-]+", re.IGNORECASE)
# Shorter values, such as `1` or `true`, are switches, and masking them would shred the text.
_SHORTEST = 6
# Of a URL's user, which is otherwise a name such as `gitlab-ci-token`.
_SHORTEST_TOKEN = 20
# Ids, names and verdicts are keys, and stay as they are.
_FREE_TEXT = frozenset(
    {"command", "file", "flags", "message", "notes", "output", "reason", "text"}
    | {"evidence", "reproduce", "title"}
)


def is_secret(name: str, value: str) -> bool:
    named = _SECRET_NAME.search(name) and len(value) >= _SHORTEST
    return bool(named or mask_urls(value) != value)


def mask_urls(text: str) -> str:
    def masked(url: re.Match[str]) -> str:
        return _IN_URL.sub(lambda found: (found["name"] or "") + MASKED, url[0])

    return _URL.sub(masked, text)


def _secrets(name: str, value: str) -> Iterator[str]:
    if _SECRET_NAME.search(name):
        # By line, since logs are masked a line at a time.
        yield from map(str.strip, value.splitlines())
    # A program may take a URL apart, and print the pieces.
    for found in (found for url in _URL.findall(value) for found in _IN_URL.finditer(url)):
        user, _, password = (found["user"] or "").partition(":")
        token = user if len(user) >= _SHORTEST_TOKEN else ""
        for piece in filter(None, [token, password, found["channel"], found["value"]]):
            yield from (piece, unquote(piece))


def _spellings(secret: str) -> set[str]:
    """As it is, and as it stands in a URL, a quoted string and a command line."""
    in_url = quote(secret, safe="", errors="replace")
    return {secret, in_url, json.dumps(secret)[1:-1], secret.replace("'", "'\"'\"'")}


class Mask:
    """`rename` is done to the same text, to have it name the user's own files."""

    def __init__(
        self, variables: Iterable[tuple[str, str]], rename: Callable[[str], str] = str
    ) -> None:
        self._rename = rename
        secrets = {
            spelling
            for name, value in variables
            for secret in _secrets(name, value)
            if len(secret) >= _SHORTEST
            for spelling in _spellings(secret)
        }
        longest_first = map(re.escape, sorted(secrets, key=len, reverse=True))
        self._pattern = re.compile("|".join(longest_first)) if secrets else None

    def text(self, text: str) -> str:
        is_command = text.startswith("$ ")
        text = text if is_command else self._rename(text)
        text = mask_urls(self._pattern.sub(MASKED, text) if self._pattern else text)
        return _HEADER.sub(rf"\1{MASKED}", text) if "authorization:" in text.lower() else text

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
