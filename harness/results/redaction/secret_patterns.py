"""Finds secrets by their shape, in time that is linear in the length of the text."""

import re
from collections.abc import Iterator

from harness.results.redaction import connection_strings
from harness.results.redaction.connection_strings import TextSpan
from harness.results.redaction.private_keys import PrivateKeyFinder

_SWITCH = re.compile(
    r"true|false|null|none|(en|dis)abled|default|required|optional|unset|undefined", re.IGNORECASE
)
# curl logs this header, also within CMake, and it holds a URL's password in base64.
_AUTH_HEADER = re.compile(
    r"authorization[\\\"']*+: *+[\\\"']*+(?:basic|bearer|token) ++([\w.~+/=-]+)"
    r"|bearer (?=[a-z._-]{0,40}\d)([\w.~+/=-]{20,})",
    re.IGNORECASE,
)
_TOKENS = {
    "Anthropic and OpenAI": r"sk-(?:ant|proj|svcacct|admin)-[\w-]{20,}|sk-[A-Za-z0-9]{32,}",
    "Artifactory": r"AKCp[A-Za-z0-9]{60,}|cmVmdGtu[A-Za-z0-9]{50,}",
    "Atlassian": r"AT[AC]TT3[\w=-]{30,}",
    "AWS": r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])",
    "Buildkite": r"bk[a-z]{2,3}_[a-f0-9]{40,}",
    "DigitalOcean": r"do[por]_v1_[a-f0-9]{40,}",
    "Docker Hub": r"dckr_[po]at_[\w-]{20,}",
    "GitHub": r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}",
    "GitLab": r"gl(?:pat|dt|rt|cbt|ptt|oas|ft|agent)-[\w-]{20,}(?:\.[\w-]+)*",
    "Google": r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",
    "Hugging Face": r"hf_[A-Za-z0-9]{30,}",
    "JSON Web Token": r"eyJ(?<![A-Za-ln-z_-]eyJ)[\w-]{8,2000}+\.eyJ[\w-]*+(?:\.[\w-]*+)?",
    "npm": r"npm_[A-Za-z0-9]{30,}",
    "NVIDIA": r"nvapi-[\w-]{30,}",
    "PyPI": r"pypi-Ag[\w-]{30,}",
    "SendGrid": r"SG\.[\w-]{22}\.[\w-]{43}",
    "Slack": r"xox[abeprs]-[\w-]{10,}|xapp-\d-[\w-]{10,}|hooks\.slack\.com/services/[\w/]{20,}",
    "Stripe": r"[sr]k_(?:live|test)_[A-Za-z0-9]{20,}|whsec_[A-Za-z0-9]{24,}",
    "Vault": r"hv[sb]\.[\w-]{24,}",
}
_TOKEN = re.compile("|".join(_TOKENS.values()), re.ASCII)
# A token follows no letter or digit, unless that ends an escape or a colour code.
_BOUNDARY = re.compile(r"(?:\A|[^A-Za-z0-9]|\\[nrt]|\[[\d;]*m|%[0-9A-F]{2})\Z")
_LOOKBEHIND = 40
_NEARBY = 100

_VALUE = (
    r"(?P<quote>\\*+[\"'])?(?P<sign>[ \t]{0,8}+(?:=>|=(?!=)|:(?!:))[ \t]{0,8}+)(?:"
    r"\"(?P<double>(?:[^\"\\\n]|\\.)*+)|\\++\"(?P<escaped>(?:[^\"\\\n]|\\++[^\"\\\n])*+)"
    r"|'(?P<single>[^'\n]*+)|(?<==)\{(?P<braced>[^}\n]*+)"
    r"|(?P<bare>(?:[^\s;\"'\\\x1b]|\\x[89A-F]\w(?:\" \")?)++))"
)
_SECRET_SETTING = re.compile(
    r"(?P<name>passw(?:or)?d|passphrase|pwd|secret|sharedaccesssignature"
    r"|(?:account|access|api|secret|private|subscription)[_-]?key"
    rf"|(?:access|refresh|auth|api|session|identity|private|bearer)[_-]?token){_VALUE}",
    re.IGNORECASE,
)
# Lexers and parsers print these names too, so the name alone does not prove a secret.
_AMBIGUOUS_SETTING = re.compile(
    rf"(?P<name>token|auth|credentials?|_pat|_pass|_pw|(?<=[\"'])(?:pass|pw)(?=[\\\"'])){_VALUE}",
    re.IGNORECASE,
)
_USER = re.compile(r"[\"'](?:user(?:_?name)?|login|uid)\\*[\"']", re.IGNORECASE)
# This matches a variable, a format, a placeholder, or code after a string like "password: ".
_NO_VALUE = re.compile(r"[\s),;<{\[]|\$[{(]|\$[A-Z_]+\Z|%\w\Z|\*+\Z")
_PLACEHOLDER = re.compile(r"<[^<>]*>|\[[^\[\]]*\]|\$?\{.*\}|\$\(.*\)|\$[A-Z_]+|%\w|\*+|\s+")
_DIRECTORY = re.compile(r"[/~]|\.\.?/|[A-Za-z]:")
_CALL = re.compile(r"[\w.:>-]+\((?:.*[),])?")
_AFTER_A_PAIR = re.compile(r"(?:=[^=\s]*[;& ] ?|--)[\w-]*\Z")
_MIN_VALUE_LENGTH = 4


def is_switch(value: str) -> bool:
    """Return whether a value is a word such as `disabled`, which cannot be a secret."""
    return bool(_SWITCH.fullmatch(value))


def find_secrets(text: str) -> Iterator[TextSpan]:
    """Yield the span of each secret in a text. The spans are in no order, and may overlap."""
    yield from (each.span() for each in _TOKEN.finditer(text) if _follows(_BOUNDARY, each))
    # Most text has none of these words, and they are much faster to find than the patterns.
    has = text.lower().__contains__
    if has("://"):
        yield from connection_strings.in_urls(text)
    if has("@tcp") or has("@unix("):
        yield from _real_values(text, connection_strings.in_mysql_names(text))
    if has("jdbc:oracle:") or has("sqlplus "):
        yield from _real_values(text, connection_strings.in_oracle_logins(text))
    if has("password=") or has("pwd="):
        yield from _real_values(text, connection_strings.in_settings(text))
    if has("authorization") or has("bearer "):
        yield from map(_last_group, _AUTH_HEADER.finditer(text))
    if has("private key"):
        yield from PrivateKeyFinder().find_keys(text)
    if any(map(has, ("passw", "passphrase", "pwd", "secret", "sharedaccess", "key", "token"))):
        yield from _secret_settings(text)
    if any(map(has, ("token", "auth", "credential", "_pat", "pass", "pw"))):
        yield from _ambiguous_settings(text)


def _real_values(text: str, spans: Iterator[TextSpan]) -> Iterator[TextSpan]:
    """Yield the spans that hold a real value, and not a placeholder."""
    return (span for span in spans if not _is_placeholder(text[slice(*span)]))


def _secret_settings(text: str) -> Iterator[TextSpan]:
    """Yield the values of settings such as `Password=` and `"client_secret":`."""
    for found in _SECRET_SETTING.finditer(text):
        name, value = found["name"], _value(found)
        is_pair = found["sign"] == "=" and _follows(_AFTER_A_PAIR, found)
        is_set = is_pair or not found["bare"] or _is_random(value)
        if name.lower() == "pwd" and (_DIRECTORY.match(value) or not is_set):
            continue  # This is the working directory.
        # An unquoted word could just as well be prose or code.
        is_literal = not found["bare"] or is_pair or (found["sign"] == "=" and name.isupper())
        if value and (is_literal or _is_random(value)):
            yield _last_group(found)


def _ambiguous_settings(text: str) -> Iterator[TextSpan]:
    """Yield the values of settings such as `token=` and `"auth":`, if they look random."""
    for found in _AMBIGUOUS_SETTING.finditer(text):
        value = _value(found)
        is_base64 = found["name"] == "auth" and re.fullmatch(r"(?=.*[A-Z])[\w+/]{8,}=*", value)
        if found["name"].lower() in ("pass", "pw"):
            # JSON also names a compiler's passes with this key, but then no user is nearby.
            near = (max(0, found.start() - _NEARBY), found.end() + _NEARBY)
            is_generated = _is_random(value) and not value.endswith("Pass")
            if value and not found["bare"] and (is_generated or _USER.search(text, *near)):
                yield _last_group(found)
        elif _is_random(value) or (is_base64 and not found["bare"]):
            yield _last_group(found)


def _value(setting: re.Match[str]) -> str:
    """Return a setting's value, or an empty text if it cannot be a secret."""
    value = setting[setting.lastindex or 0]
    if setting["bare"] and _CALL.fullmatch(value):
        return ""
    # After a key in quotes, a quote can only open a value. Elsewhere it may close a string.
    is_delimited = setting["quote"] and not setting["bare"]
    may_be_code = _NO_VALUE.match(value) and not (is_delimited or _is_random(value.strip("<>[]")))
    return "" if may_be_code or _is_placeholder(value) else value


def _is_placeholder(value: str) -> bool:
    """Return whether a value is too short, a switch, or a placeholder like `<password>`."""
    if len(value) < _MIN_VALUE_LENGTH or is_switch(value):
        return True
    return bool(_PLACEHOLDER.fullmatch(value)) and not _is_random(value.strip("<>[]"))


def _is_random(value: str) -> bool:
    """Return whether a value looks unlike any word, number, path or identifier."""
    has_both_cases = value not in (value.lower(), value.upper())
    return bool(
        re.fullmatch(r"[\w+/=.~!@#$%^&*-]{8,},?", value)
        and re.search(r"\d", value)
        and (has_both_cases or re.fullmatch(r"(?=.*[a-z])[a-z\d-]{16,}|[a-z]+\d{2,}", value))
        and not re.match(r"\.{0,2}/\w+/|0x", value)
    )


def _follows(before: re.Pattern[str], found: re.Match[str]) -> bool:
    """Return whether a pattern matches the text just before a match."""
    return bool(before.search(found.string, max(0, found.start() - _LOOKBEHIND), found.start()))


def _last_group(found: re.Match[str]) -> TextSpan:
    return found.span(found.lastindex or 0)
