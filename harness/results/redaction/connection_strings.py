"""Finds the passwords in URLs and in database connection strings, in linear time."""

import re
from collections.abc import Iterator

TextSpan = tuple[int, int]

_URL = re.compile(r"://\S+")
# This matches `user:password@` with a slash in the password, but not a host and its port.
_WITH_SLASH = r"[^/:@\[\"']{2,}+:(?!\d++[/?#]|[${])[^@\"'<>]{1,256}+(?:@[^/@]*(?=@))*(?=@[\w\[])"
# This matches `user:password@`, a conda channel's `/t/token/`, and `?private_token=...`.
_IN_URL = re.compile(
    rf"(?<=://)([^/]+(?=@)|{_WITH_SLASH})|(?<=/t/)((?=[a-z-]*\d)[a-z\d-]{{16,}})(?=/)"
    r"|[?&#][\w.-]{0,40}(?:token|secret|password|credential|key|sig|signature|auth|jwt)="
    r"([^&#'\"<>)]+)",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\s\"']+")
_UP_TO_NETWORK = re.compile(r".*(?=@(?:tcp[46]?|unix)\()")
_AFTER_USER = re.compile(r"\w:(?!//)(.+)")
_ORACLE = re.compile(
    r"(?:jdbc:oracle:\w{1,8}:|\bsqlplus(?: -\w{1,9}){0,4} )[\w$#]{1,128}+/"
    r"(\\?\"[^\"\n]{1,256}+\"|[^\s@]{1,256}+)@",
    re.IGNORECASE,
)

_KEY = (
    r"\b(?:server|data source|host|address|port|database|initial catalog|dbq|dsn|driver|provider"
    r"|uid|user(?: ?id| ?name)?|encrypt|integrated security|persist security info)="
)
_PASSWORD = re.compile(
    r"(?:password|pwd)=(?![{\s=])((?:[^;\"'\\\n\x1b]|\\x[89A-F]\w(?:\" \")?){1,256}+)",
    re.IGNORECASE,
)
_KEY_BEFORE = re.compile(rf"{_KEY}[^\n\"]*; ?\Z", re.IGNORECASE)
_KEY_AFTER = re.compile(rf"\\?; ?(?:[\w ]++=[^;\n]*+; ?){{0,6}}?{_KEY}", re.IGNORECASE)
_NEARBY = 300


def in_urls(text: str) -> Iterator[TextSpan]:
    """Yield the span of the credentials in each URL."""
    for url in _URL.finditer(text):
        yield from (each.span(each.lastindex or 0) for each in _IN_URL.finditer(text, *url.span()))


def in_mysql_names(text: str) -> Iterator[TextSpan]:
    """Yield the password in each `user:password@tcp(host)`."""
    for word in _WORD.finditer(text):
        login = _UP_TO_NETWORK.match(text, *word.span())
        if login and (password := _AFTER_USER.search(text, *login.span())):
            yield password.span(1)


def in_oracle_logins(text: str) -> Iterator[TextSpan]:
    """Yield the password in each `jdbc:oracle:thin:user/password@host`."""
    return (found.span(1) for found in _ORACLE.finditer(text))


def in_settings(text: str) -> Iterator[TextSpan]:
    """Yield the password in each ODBC or ADO string, where only a semicolon ends a value."""
    for found in _PASSWORD.finditer(text) if re.search(_KEY, text, re.IGNORECASE) else ():
        start, end = found.span()
        is_later = ";" in text[max(0, start - 2) : start]
        if _KEY_AFTER.match(text, end, end + _NEARBY) or (
            is_later and _KEY_BEFORE.search(text, max(0, start - _NEARBY), start)
        ):
            yield found.span(1)
