"""The shapes that parts of a TOML file can have. Each checks a part, and says so as JSON Schema."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from harness.matrix.config.document import TomlNode

Json = dict[str, object]


class SchemaType(Protocol):
    def check(self, node: TomlNode) -> object: ...

    def as_json(self) -> Json: ...


@dataclass(frozen=True)
class ScalarSchema:
    """What it may say is for its reader to judge, since there are many spellings of each."""

    about: str = ""
    kind: Mapping[str, object] = field(default_factory=lambda: {"type": "string"})
    examples: tuple[str | int, ...] = ()

    def check(self, node: TomlNode) -> str:
        return node.text()

    def as_json(self) -> Json:
        return _described(self.about, {**self.kind, "examples": list(self.examples)})


@dataclass(frozen=True)
class BooleanSchema:
    about: str

    def check(self, node: TomlNode) -> bool:
        return node.flag()

    def as_json(self) -> Json:
        return _described(self.about, {"type": "boolean"})


@dataclass(frozen=True)
class ListSchema:
    """A list, or one value in its place."""

    about: str
    item: SchemaType = ScalarSchema()

    def check(self, node: TomlNode) -> None:
        for item in node.items():
            self.item.check(item)

    def as_json(self) -> Json:
        item = self.item.as_json()
        return _described(self.about, {"anyOf": [{"type": "array", "items": item}, item]})


@dataclass(frozen=True)
class TableSchema:
    about: str = ""
    keys: Mapping[str, SchemaType] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    others: SchemaType | None = None
    """The shape under any other key. With None, there is no other key."""
    elsewhere: Mapping[str, str] = field(default_factory=dict)
    """Keys that people put here by mistake, each with its own table."""

    def check(self, node: TomlNode) -> None:
        entries = node.entries()
        for name in entries if not self.others else ():
            if name not in self.keys and (home := self._home_of(name)):
                node.fail(f"unknown key '{name}' here. It belongs under {home}.")
        node.allow(entries if self.others else self.keys, required=self.required)
        for name, entry in entries.items():
            shape = self.keys.get(name, self.others)
            assert shape
            shape.check(entry)

    def _home_of(self, name: str) -> str | None:
        """The first of its own tables that has such a key."""
        tables = (
            (key, shape) for key, shape in self.keys.items() if isinstance(shape, TableSchema)
        )
        return next((key for key, table in tables if name in table.keys), self.elsewhere.get(name))

    def as_json(self) -> Json:
        table = {
            "type": "object",
            "properties": {name: shape.as_json() for name, shape in self.keys.items()},
            "required": list(self.required),
            "additionalProperties": self.others.as_json() if self.others else False,
        }
        return _described(self.about, table)


def _described(about: str, schema: Mapping[str, object]) -> Json:
    whole = {"description": about, **schema}
    return {keyword: value for keyword, value in whole.items() if value not in ("", [], {})}
