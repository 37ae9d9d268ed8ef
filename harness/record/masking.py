"""Keeps credentials out of a run folder and off the terminal."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from threading import Lock
from typing import Any, ClassVar, TypeVar
from urllib.parse import quote, unquote

from msgspec import Struct, structs

from harness.record.connection_strings import Span
from harness.record.private_keys import KeyFinder
from harness.record.secret_shapes import is_switch, spans_in

MASKED = "***"

_S = TypeVar("_S", bound=Struct)

_SECRET_NAME = re.compile(
    r"TOKEN(?!I[SZ])|SECRET|PASSW|PASSPHRASE|CREDENTIAL|KEYS?(_|$)|(^|_)PAT(_|$)"
    r"|(PASS|.(?<!OLD)PWD|(^|_|DB|ROOT|ADMIN|USER|BIND)PW)(_?\d+)?$"
    r"|(^|_)(AUTH|AUTHORIZATION|JWT|DSN|WEBHOOK(_URL)?|AUTH_(CONFIG|HEADER|STRING))$"
    r"|CONN(ECTION)?_?STR(ING)?$",
    re.IGNORECASE,
)
# These have a secret's name and an ordinary value, which tests are likely to print.
_NO_SECRET = re.compile(
    r"(.*_)?(SORT|CACHE|PARTITION|FOREIGN|LOOKUP|PUBLIC)_KEYS?=.*"
    r"|\w*(ASK|BY|COM|SUR|SUB|MULTI|RENDER|LOW|HIGH|BAND|ONE|TWO|FIRST|LAST|PRE|POST)PASS\d*=.*"
    r"|\w*[^\W_]PWD=([A-Z]:[/\\]|/).*"
    r"|.*_(FILE|PATH|DIR|FOLDER)=([A-Z]:[/\\]|\.{0,2}/[\w.-]+/).*"
    r"|.*_(TOKENS|KEYS|COUNT|SIZE|LENGTH|LIMIT|TIMEOUT)=\d+",
    re.IGNORECASE,
)
# Shorter values, such as `1` or `true`, are switches, and masking them would shred the text.
_SHORTEST = 6
# Of a URL's user, which is otherwise a name such as `gitlab-ci-token`.
_SHORTEST_TOKEN = 20
_ESCAPES = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))
# Ids, names and verdicts are keys, and stay as they are.
_FREE_TEXT = frozenset(
    {"command", "file", "flags", "message", "notes", "output", "reason", "text"}
    | {"evidence", "reproduce", "title"}
)


def is_secret(name: str, value: str) -> bool:
    """Say whether a variable has a secret's name, or has a secret of a known shape in it."""
    return _is_secret_by_name(name, value) or any(spans_in(value))


def _is_secret_by_name(name: str, value: str) -> bool:
    name = name.partition(":")[0]  # A define may have its type there.
    return bool(
        _SECRET_NAME.search(name)
        and len(value) >= _SHORTEST
        and not (is_switch(value) or _NO_SECRET.fullmatch(f"{name}={value}"))
    )


def _secrets(name: str, value: str) -> Iterator[str]:
    if _is_secret_by_name(name, value):
        # By line, since logs are masked a line at a time.
        yield from map(str.strip, value.splitlines())
    # A program may take a URL or a connection string apart, and print the pieces.
    for start, end in spans_in(value):
        pieces = value[start:end].splitlines()
        if value.endswith("://", 0, start):
            user, _, password = value[start:end].partition(":")
            pieces = [user if len(user) >= _SHORTEST_TOKEN else "", password]
        yield from (spelt for piece in pieces for spelt in (piece.strip(), unquote(piece.strip())))


def _spellings(secret: str) -> set[str]:
    """Return the secret as it is, and as it stands in a URL, a quoted string and a command line."""
    raw = secret.encode(errors="replace")
    return {
        secret,
        quote(raw, safe=""),
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        secret.replace("'", "'\"'\"'"),
        repr(raw)[2:-1],
        _as_gtest_prints(raw.decode("latin-1")),
        _as_gtest_prints(secret),  # In a wide string.
    }


def _as_gtest_prints(characters: str) -> str:
    """Return a string's literal, which is interrupted where a digit would prolong an escape."""

    def escaped(found: re.Match[str]) -> str:
        character, digit = found.groups("")
        if character in _ESCAPES:
            return f"\\{_ESCAPES[character]}{digit}"
        return f"\\x{ord(character):X}" + (digit and f'" "{digit}')

    return re.sub(r'([^ -~]|["\\])([0-9A-Fa-f])?', escaped, characters)


def _without(text: str, spans: Iterable[Span]) -> str:
    """Return the text with each of the sorted spans masked. Those that touch become one."""
    pieces: list[str] = []
    done = 0
    for start, end in spans:
        if start > done or not pieces:
            pieces += [text[done:start], MASKED]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


class Mask:
    """`rename` is done to the same text, to have it name the user's own files."""

    combined: ClassVar["Mask | None"] = None
    """With `--verbose`, the one that learns every secret that any other in the process learns."""

    def __init__(
        self, variables: Iterable[tuple[str, str]], rename: Callable[[str], str] = str
    ) -> None:
        self._rename = rename
        self._known: set[str] = set()
        self._pattern: re.Pattern[str] | None = None
        self._learning = Lock()
        self.learn(variables)

    def learn(self, variables: Iterable[tuple[str, str]]) -> None:
        """Mask the secrets among these variables too, from now on and in every thread."""
        variables = set(variables)
        if self.combined and self.combined is not self:
            self.combined.learn(variables)
        secrets = {
            spelling
            for name, value in variables
            for secret in _secrets(name, value)
            if len(secret) >= _SHORTEST
            for spelling in _spellings(secret)
        }
        with self._learning:
            if not secrets <= self._known:
                self._known |= secrets
                longest_first = sorted(self._known, key=len, reverse=True)
                self._pattern = re.compile("|".join(map(re.escape, longest_first)))

    def text(self, text: str) -> str:
        return self._masked(text, None)

    def _masked(self, text: str, keys: KeyFinder | None) -> str:
        if len(text) < _SHORTEST:
            return text
        is_command = text.startswith("$ ")
        text = text if is_command else self._rename(text)
        # All are found before any is replaced, since one may hide the shape of another.
        known = self._pattern.finditer(text) if self._pattern else ()
        spans = [*spans_in(text), *(found.span() for found in known)]
        return _without(text, sorted([*spans, *(keys.spans_in(text) if keys else ())]))

    def by_line(self) -> Callable[[str], str]:
        """Return a function that masks one line after another, and so a private key's lines."""
        keys = KeyFinder()

        def masked(line: str) -> str:
            if keys.continues_key(line):
                return line and MASKED
            return self._masked(line, keys)

        return masked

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
