"""Typed access to a TOML file, in which every error names the file and the key."""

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
    """A value, with the place where it was written. None stands for a key left out."""

    value: object
    origin: str
    key: str = ""

    def fail(self, problem: str) -> NoReturn:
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
        return {name: self[name] for name in self.table()}

    def allow(self, keys: Collection[str], *, required: Collection[str] = ()) -> "TomlNode":
        for name in self.table():
            if name not in keys:
                self.fail(f"unknown key '{name}'. {suggest_spelling(name, keys)}")
        for name in required:
            if not self[name]:
                self.fail(f"the key '{name}' is missing. Add it.")
        return self

    def items(self) -> list["TomlNode"]:
        """The elements of a list. One value stands for a list of one."""
        if not isinstance(self.value, list | tuple):
            return [self] if self else []
        return [
            TomlNode(item, self.origin, self.key and f"{self.key}[{number}]")
            for number, item in enumerate(self.value, 1)
        ]

    def text(self) -> str:
        if isinstance(self.value, bool):
            return str(self.value).lower()
        if not isinstance(self.value, str | int | float) or "\0" in str(self.value):
            self._expected("one word or number")
        return str(self.value)

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def flag(self) -> bool:
        if not isinstance(self.value, bool):
            self._expected("true or false")
        return self.value

    def switch(self) -> bool | None:
        return self.flag() if self else None

    def read(self, reader: Callable[[str], _T]) -> _T:
        """The text through `reader`, whose ValueError gains this place."""
        try:
            return reader(self.text())
        except ValueError as error:
            self.fail(str(error))

    def optional(self, reader: Callable[[str], _T]) -> _T | None:
        return self.read(reader) if self else None


def read_document(path: Path) -> TomlNode:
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
