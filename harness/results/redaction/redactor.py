"""Redacts credentials from everything that goes into a run directory or onto the terminal."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from threading import Lock
from typing import Any, ClassVar, TypeVar
from urllib.parse import quote, unquote

from msgspec import Struct, structs

from harness.model.kernels import KernelResources
from harness.results.redaction.connection_strings import TextSpan
from harness.results.redaction.private_keys import PrivateKeyFinder
from harness.results.redaction.secret_patterns import find_secrets, is_switch

REDACTED = "***"

_Variables = Iterable[tuple[str, str]]
_S = TypeVar("_S", bound=Struct)

_SECRET_NAME = re.compile(
    r"TOKEN(?!I[SZ])|SECRET|PASSW|PASSPHRASE|CREDENTIAL|KEYS?(_|$)|(^|_)PAT(_|$)"
    r"|(PASS|.(?<!OLD)PWD|(^|_|DB|ROOT|ADMIN|USER|BIND)PW)(_?\d+)?$"
    r"|(^|_)(AUTH|AUTHORIZATION|JWT|DSN|WEBHOOK(_URL)?|AUTH_(CONFIG|HEADER|STRING))$"
    r"|CONN(ECTION)?_?STR(ING)?$",
    re.IGNORECASE,
)
# These variables are named like secrets, but have ordinary values that tests may well print.
_NO_SECRET = re.compile(
    r"(.*_)?(SORT|CACHE|PARTITION|FOREIGN|LOOKUP|PUBLIC)_KEYS?=.*"
    r"|\w*(ASK|BY|COM|SUR|SUB|MULTI|RENDER|LOW|HIGH|BAND|ONE|TWO|FIRST|LAST|PRE|POST)PASS\d*=.*"
    r"|\w*[^\W_]PWD=([A-Z]:[/\\]|/).*"
    r"|.*_(FILE|PATH|DIR|FOLDER)=([A-Z]:[/\\]|\.{0,2}/[\w.-]+/).*"
    r"|.*_(TOKENS|KEYS|COUNT|SIZE|LENGTH|LIMIT|TIMEOUT)=\d+",
    re.IGNORECASE,
)
# Shorter values, such as `1` or `true`, are switches. Redacting them would ruin the text.
_MIN_LENGTH = 6
# A URL's user is a token if it is this long. A shorter one is a name like `gitlab-ci-token`.
_MIN_TOKEN_LENGTH = 20
_ESCAPES = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))
# Only these fields are redacted. Ids, names and verdicts are keys, and must stay as they are.
_FREE_TEXT = frozenset(
    {"command", "file", "flags", "message", "notes", "output", "reason", "text"}
    | {"diff", "errors", "evidence", "reproduce", "title"}
)


def is_secret(name: str, value: str) -> bool:
    """Return whether a variable is named like a secret, or holds one of a known shape."""
    return _is_secret_by_name(name, value) or any(find_secrets(value))


def _is_secret_by_name(name: str, value: str) -> bool:
    name = name.partition(":")[0]  # A define may have its type there.
    return bool(
        _SECRET_NAME.search(name)
        and len(value) >= _MIN_LENGTH
        and not (is_switch(value) or _NO_SECRET.fullmatch(f"{name}={value}"))
    )


def _secrets(name: str, value: str) -> Iterator[str]:
    """Yield the secret parts of a variable's value."""
    if _is_secret_by_name(name, value):
        # Each line is a secret by itself, because logs are redacted one line at a time.
        yield from map(str.strip, value.splitlines())
    # A program may take a URL or a connection string apart, and print the pieces.
    for start, end in find_secrets(value):
        pieces = value[start:end].splitlines()
        if value.endswith("://", 0, start):
            user, _, password = value[start:end].partition(":")
            pieces = [user if len(user) >= _MIN_TOKEN_LENGTH else "", password]
        yield from (spelt for piece in pieces for spelt in (piece.strip(), unquote(piece.strip())))


def _spellings(secret: str) -> set[str]:
    """Return a secret as it is, and as it appears in a URL, a quoted string or a command."""
    raw = secret.encode(errors="replace")
    return {
        secret,
        quote(raw, safe=""),
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        secret.replace("'", "'\"'\"'"),
        repr(raw)[2:-1],
        _gtest_escaped(raw.decode("latin-1")),
        _gtest_escaped(secret),  # GoogleTest prints a wide string like this.
    }


def _gtest_escaped(characters: str) -> str:
    """Escape a string as GoogleTest does, which splits it where a digit follows an escape."""

    def escaped(found: re.Match[str]) -> str:
        character, digit = found.groups("")
        if character in _ESCAPES:
            return f"\\{_ESCAPES[character]}{digit}"
        return f"\\x{ord(character):X}" + (digit and f'" "{digit}')

    return re.sub(r'([^ -~]|["\\])([0-9A-Fa-f])?', escaped, characters)


def _redact_spans(text: str, spans: Iterable[TextSpan]) -> str:
    """Return the text with each of the sorted spans redacted. Spans that touch become one."""
    pieces: list[str] = []
    done = 0
    for start, end in spans:
        if start > done or not pieces:
            pieces += [text[done:start], REDACTED]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


class SecretRedactor:
    """Replaces secrets with `***`: those in the given variables, and those of a known shape.

    `rename` is applied to the same text, and maps the paths of copies back to the user's files.
    """

    combined: ClassVar["SecretRedactor | None"] = None
    """With `--verbose`, this redactor learns every secret that any other in the process learns."""

    def __init__(self, variables: _Variables, rename: Callable[[str], str] = str) -> None:
        self._rename = rename
        self._known: set[str] = set()
        self._pattern: re.Pattern[str] | None = None
        self._lock = Lock()
        self.learn(variables)

    def learn(self, variables: _Variables) -> None:
        """Redact the secrets in these variables too, from now on and in every thread."""
        variables = set(variables)
        if self.combined and self.combined is not self:
            self.combined.learn(variables)
        secrets = {
            spelling
            for name, value in variables
            for secret in _secrets(name, value)
            if len(secret) >= _MIN_LENGTH
            for spelling in _spellings(secret)
        }
        with self._lock:
            if not secrets <= self._known:
                self._known |= secrets
                longest_first = sorted(self._known, key=len, reverse=True)
                self._pattern = re.compile("|".join(map(re.escape, longest_first)))

    def text(self, text: str, keys: PrivateKeyFinder | None = None) -> str:
        """Return a text with its secrets redacted, and any private keys that `keys` knows."""
        if len(text) < _MIN_LENGTH:
            return text
        is_command = text.startswith("$ ")
        text = text if is_command else self._rename(text)
        # All secrets are found before any is replaced, because one may hide the shape of another.
        known = self._pattern.finditer(text) if self._pattern else ()
        spans = [*find_secrets(text), *(found.span() for found in known)]
        return _redact_spans(text, sorted([*spans, *(keys.find_keys(text) if keys else ())]))

    @property
    def knows_secrets(self) -> bool:
        return bool(self._known)

    def in_bytes(self, content: bytes) -> bytes:
        """Return a file's content with the known secrets overwritten, and nothing else changed.

        The length stays the same, so that a binary file can still be read.
        """
        if not self._pattern:
            return content
        pattern = self._pattern.pattern.encode("utf-8", "surrogateescape")
        return re.sub(pattern, lambda found: b"*" * len(found[0]), content)

    def by_line(self) -> Callable[[str], str]:
        """Return a function that redacts successive lines, including those of a private key."""
        keys = PrivateKeyFinder()
        return lambda line: (
            (line and REDACTED) if keys.continues_key(line) else self.text(line, keys)
        )

    def record(self, record: _S) -> _S:
        """Return a copy of a record with its free text redacted, at any depth."""
        fields = structs.asdict(record).items()
        return type(record)(**{name: self._redact_field(name, value) for name, value in fields})

    def _redact_field(self, name: str, value: Any) -> Any:
        if isinstance(value, Struct):
            return self.record(value)
        # These lists may have millions of items, and hardly any text that is not yet redacted.
        if name in ("cases", "changes"):
            return value
        if name == "kernels" and value and isinstance(value[0], KernelResources):
            return value
        if name == "results":
            return tuple(
                self.record(r) if r.message or r.output or r.attempts else r for r in value
            )
        if isinstance(value, tuple):
            return tuple(self._redact_field(name, item) for item in value)
        return self.text(value) if name in _FREE_TEXT and isinstance(value, str) else value
