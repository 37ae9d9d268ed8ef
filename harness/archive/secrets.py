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


def without_secrets(built: BuiltCell) -> tuple[BuiltCell, tuple[str, ...]]:
    """Return a built cell without its secrets, and the names of the variables left out."""
    withheld: set[str] = set()
    redactor = SecretRedactor(_all_variables(built))

    def public(env: Mapping[str, str]) -> dict[str, str]:
        # A preset or a rule may have put one variable's secret in the value of another.
        secret = {n for n, v in env.items() if is_secret(n, v) or _holds_secret(n, v, redactor)}
        withheld.update(secret)
        return {name: value for name, value in env.items() if name not in secret}

    def words(launcher: Sequence[str]) -> Iterator[str]:
        """Leave out what `env NAME=VALUE` would set to a secret, and redact any other."""
        for word in launcher:
            name, is_set, value = word.partition("=")
            if not (is_set and name.isidentifier()):
                yield word if os.path.isabs(word) else redactor.text(word)  # noqa: PTH117
            elif public({name: value}):
                yield word

    tree = replace(built.tree, variables=public(built.tree.variables))
    rules = tuple(
        replace(
            rule,
            env=public(rule.env),
            launcher=rule.launcher and tuple(words(rule.launcher)),
            args=rule.args and tuple(words(rule.args)),
        )
        for rule in built.rules
    )
    error = built.error and redactor.text(built.error)
    steps = tuple(replace(step, run=tuple(words(step.run))) for step in built.steps)
    built = structs.replace(built, tree=tree, rules=rules, error=error, steps=steps)
    return structs.replace(built, secret_defines={}, ignored=()), tuple(sorted(withheld))


def _holds_secret(name: str, value: str, redactor: SecretRedactor) -> bool:
    """Return whether a variable's value contains another variable's secret.

    Search paths are exempt: tests need them, and a password such as `postgres` may occur in one.
    """
    return not name.endswith("PATH") and redactor.text(value) != value


def locate_built_in_secrets(built: BuiltCell, files: list[Path]) -> dict[str, tuple[str, int, int]]:
    """Return where the files hold each secret, so that the reports of their tests can redact it."""
    secrets = {name: os.fsencode(v) for name, v in _all_variables(built) if is_secret(name, v)}
    places: dict[str, tuple[str, int, int]] = {}
    for file in (file for file in files if secrets and contains(file, secrets.values())):
        with file.open("rb") as opened, mmap(opened.fileno(), 0, access=ACCESS_READ) as content:
            offsets = {name: content.find(value) for name, value in secrets.items()}
        places |= {n: (str(file), at, len(secrets[n])) for n, at in offsets.items() if at >= 0}
    return places


def read_built_in_secrets(build: ArchivedBuild, directory: Path) -> Iterator[tuple[str, str]]:
    """Yield the secrets that are in a cell's files, read from its newly extracted directory."""
    for name, (file, offset, length) in build.secret_places.items():
        with member_path(directory, path_in_archive(Path(file))).open("rb") as opened:
            opened.seek(offset)
            yield name, os.fsdecode(opened.read(min(length, _LONGEST)))


def _all_variables(built: BuiltCell) -> list[tuple[str, str]]:
    tables = [*(rule.env for rule in built.rules), built.tree.env, built.secret_defines]
    return [pair for table in tables for pair in table.items()]


def remarks_on(build: ArchivedBuild) -> Iterator[str]:
    """Yield a note for each secret that was left out, and for each that is in the packed files."""
    for name in build.withheld_variables:
        yield f"{name} may be secret, and is not packed. Set it where the tests run."
    for name in build.secret_places:
        yield f"the build has put the value of {name} in its files, so keep the archive secret too"
