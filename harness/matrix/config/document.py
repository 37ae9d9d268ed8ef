"""Gives typed access to a TOML file, with errors that name the file and the key."""

import reprlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, TypeVar

from harness.matrix.config.toml_file import read_toml
from harness.model.errors import UsageError, suggest_spelling

_T = TypeVar("_T")


@dataclass(frozen=True)
class TomlNode:
    """A TOML value, with the file and the key where it was written.

    A missing key has the value None.
    """

    value: object
    origin: str
    key: str = ""

    def fail(self, problem: str) -> NoReturn:
        """Raise UsageError for a problem with this value, and say where the value is."""
        raise UsageError(": ".join(filter(None, [self.origin, self.key, problem])))

    def _expected(self, what: str) -> NoReturn:
        self.fail(f"expected {what}, not {reprlib.repr(self.value)}.")

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, name: str) -> "TomlNode":
        return TomlNode(self.table().get(name), self.origin, f"{self.key}.{name}".lstrip("."))

    def table(self) -> Mapping[str, object]:
        if self.value is None:
            return {}
        if not isinstance(self.value, Mapping):
            self._expected("a table, such as { name = value }")
        return self.value

    def entries(self) -> dict[str, "TomlNode"]:
        """Return the node under each key of a table."""
        return {name: self[name] for name in self.table()}

    def allow(self, keys: Collection[str], *, required: Collection[str] = ()) -> "TomlNode":
        """Check that a table has only these keys, and has all the required ones."""
        for name in self.table():
            if name not in keys:
                self.fail(f"unknown key '{name}'. {suggest_spelling(name, keys)}")
        for name in required:
            if not self[name]:
                self.fail(f"the key '{name}' is missing. Add it.")
        return self

    def items(self) -> list["TomlNode"]:
        """Return the elements of a list. A single value counts as a list of one."""
        if not isinstance(self.value, list | tuple):
            return [self] if self else []
        return [
            TomlNode(item, self.origin, self.key and f"{self.key}[{number}]")
            for number, item in enumerate(self.value, 1)
        ]

    def text(self) -> str:
        """Return a string, a number or a boolean as text."""
        if isinstance(self.value, bool):
            return str(self.value).lower()
        if not isinstance(self.value, str | int | float) or "\0" in str(self.value):
            self._expected("one word or number")
        return str(self.value)

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def switch(self) -> bool | None:
        """Return a boolean value, or None if the key is missing."""
        if not isinstance(self.value, bool | None):
            self._expected("true or false")
        return self.value

    def read(self, reader: Callable[[str], _T]) -> _T:
        """Parse the value's text with `reader`, and add the file and the key to its ValueError."""
        try:
            return reader(self.text())
        except ValueError as error:
            self.fail(str(error))

    def optional(self, reader: Callable[[str], _T]) -> _T | None:
        """Parse the value's text with `reader`, or return None if the key is missing."""
        return self.read(reader) if self else None


def read_document(path: Path) -> TomlNode:
    """Read a TOML file, or raise UsageError with advice."""
    try:
        return TomlNode(read_toml(path), str(path))
    except OSError as error:
        problem = f"cannot read the file ({error.strerror}). Check the path."
        if path.is_dir():
            problem = f"this is a directory, not a matrix file. Write --source {path} to build it."
        elif not path.exists() and (usual := Path("matrices", f"{path.stem}.toml")).is_file():
            problem += f" Did you mean '{usual}'?"
    except ValueError as error:
        problem = str(error)
    raise UsageError(f"{path}: {problem}")
