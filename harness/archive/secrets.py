"""Keeps secrets out of an archive, and finds those that the build has put in its files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from mmap import ACCESS_READ, mmap
from pathlib import Path

from msgspec import structs

from harness.archive.manifest import ArchivedBuild, path_in_archive
from harness.cache.extraction import member_path
from harness.pipeline import BuiltCell
from harness.results import SecretRedactor, is_secret
from harness.system.files import contains

_LONGEST = 2**20


def without_secrets(built_cell: BuiltCell) -> tuple[BuiltCell, tuple[str, ...]]:
    """Return the kit as a manifest may have it, and the names of the variables left out."""
    withheld: set[str] = set()
    redactor = SecretRedactor(_known(built_cell))

    def public(env: Mapping[str, str]) -> dict[str, str]:
        # A preset or a rule may have put one variable's secret in the value of another.
        secret = {n for n, v in env.items() if is_secret(n, v) or _holds_secret(n, v, redactor)}
        withheld.update(secret)
        return {name: value for name, value in env.items() if name not in secret}

    def words(launcher: Sequence[str]) -> Iterator[str]:
        """Leave out what `env NAME=VALUE` would set to a secret, and mask any other."""
        for word in launcher:
            name, is_set, value = word.partition("=")
            if not (is_set and name.isidentifier()):
                yield word if os.path.isabs(word) else redactor.text(word)  # noqa: PTH117
            elif public({name: value}):
                yield word

    tree = replace(built_cell.tree, variables=public(built_cell.tree.variables))
    rules = tuple(
        replace(rule, env=public(rule.env), launcher=rule.launcher and tuple(words(rule.launcher)))
        for rule in built_cell.rules
    )
    error = built_cell.error and redactor.text(built_cell.error)
    built_cell = structs.replace(
        built_cell, tree=tree, rules=rules, error=error, secret_defines={}, ignored=()
    )
    return built_cell, tuple(sorted(withheld))


def _holds_secret(name: str, value: str, redactor: SecretRedactor) -> bool:
    """A password such as `postgres` may be a part of a search path, which tests cannot lack."""
    return not name.endswith("PATH") and redactor.text(value) != value


def locate_built_in_secrets(
    built_cell: BuiltCell, files: Sequence[Path]
) -> dict[str, tuple[str, int, int]]:
    """Return where the files hold each secret, which the reports of their tests have to mask."""
    secrets = {
        name: os.fsencode(value) for name, value in _known(built_cell) if is_secret(name, value)
    }
    places: dict[str, tuple[str, int, int]] = {}
    for file in (file for file in files if secrets and contains(file, secrets.values())):
        with file.open("rb") as opened, mmap(opened.fileno(), 0, access=ACCESS_READ) as content:
            offsets = {name: content.find(value) for name, value in secrets.items()}
        places |= {n: (str(file), at, len(secrets[n])) for n, at in offsets.items() if at >= 0}
    return places


def read_built_in_secrets(cargo: ArchivedBuild, directory: Path) -> Iterator[tuple[str, str]]:
    """Yield those secrets again, from the cell's directory in an archive that is just unpacked."""
    for name, (file, offset, length) in cargo.secret_places.items():
        with member_path(directory, path_in_archive(Path(file))).open("rb") as opened:
            opened.seek(offset)
            yield name, os.fsdecode(opened.read(min(length, _LONGEST)))


def _known(built_cell: BuiltCell) -> list[tuple[str, str]]:
    tables = [
        *(rule.env for rule in built_cell.rules),
        built_cell.tree.env,
        built_cell.secret_defines,
    ]
    return [pair for table in tables for pair in table.items()]
