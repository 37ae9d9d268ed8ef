"""Reads the [dependencies] of a matrix file."""

import re
from pathlib import Path
from string import punctuation
from urllib.parse import quote

from harness.matrix.config import normalize, sections
from harness.matrix.config.document import TomlNode
from harness.matrix.selectors import SelectorReader
from harness.model.matrix import DeclaredDependency, DependencyArchive

_MODES = ("prefix", "git", "archives", "conda", "python")
_GIT_KEYS = ("commit", "subdirectory", "defines")


def dependency(name: str, node: TomlNode, base: Path, reader: SelectorReader) -> DeclaredDependency:
    """Read one dependency's table. Its relative paths start at `base`."""
    modes = [mode for mode in _MODES if node[mode].items()]
    if modes[1:]:
        node.fail(f"{modes[0]} and {modes[1]} both say where the dependency comes from. Keep one.")
    if not modes and not node["prefix_env"]:
        keys = ", ".join(_MODES)
        node.fail(f"nothing says where the dependency comes from. Add prefix_env, {keys}.")
    for key in _GIT_KEYS:
        if node[key] and not node["git"]:
            node[key].fail("this is for a dependency built from source. Add git, or remove it.")
    if node["git"]:
        node.allow(node.entries(), required=["commit"])
    return DeclaredDependency(
        name=name,
        when=reader.read(node["when"]),
        prefix=node["prefix"].optional(lambda text: sections.path(text, base)),
        prefix_env=node["prefix_env"].optional(sections.variable_name),
        variable=node["variable"].optional(sections.variable_name),
        git=node["git"].optional(lambda text: _location(text, base)),
        commit=node["commit"].optional(_commit),
        subdirectory=node["subdirectory"].optional(_subdirectory) or "",
        defines=sections.defines(node["defines"]),
        archives=_archives(node["archives"], base),
        conda=node["conda"].texts(),
        python=node["python"].optional(_package),
    )


def _archives(node: TomlNode, base: Path) -> tuple[DependencyArchive, ...]:
    by_sdk: dict[str | None, DependencyArchive] = {}
    for item in node.items():
        cuda = item["cuda"].optional(normalize.version)
        if cuda in by_sdk:
            item.fail(f"another archive is for {f'CUDA {cuda}' if cuda else 'no SDK'}. Keep one.")
        url = _location(item["url"].text(), base)
        by_sdk[cuda] = DependencyArchive(url=url, sha256=item["sha256"].read(_sha256), cuda=cuda)
    return tuple(by_sdk.values())


def _location(text: str, base: Path) -> str:
    """Return a URL or git's `host:path` as it is, and anything else as an absolute path."""
    # Redaction takes a space for the end of a URL, and would miss the password around it.
    text = re.sub(r"^https?://[^/]*@", lambda start: quote(start[0], punctuation), text)
    return text if re.match(r"[\w.@+][\w.@+-]+:", text) else str(sections.path(text, base))


def _commit(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text.lower()):
        raise ValueError(
            f"'{text}' is not a whole commit id, and a tag or branch can move. "
            "Give the 40 digits that `git ls-remote` or `git rev-parse` prints."
        )
    return text.lower()


def _sha256(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", text.lower()):
        raise ValueError(f"'{text}' is not a SHA-256. Give the 64 digits that sha256sum prints.")
    return text.lower()


def _subdirectory(text: str) -> str:
    if Path(text).is_absolute() or ".." in Path(text).parts:
        raise ValueError(f"'{text}' leaves the repository. Give a directory within it.")
    return text


def _package(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise ValueError(f"'{text}' cannot be imported. Give the name that follows `import`.")
    return text
