"""Defines the shapes that values in a TOML file can have.

Each shape can check a value, and describe itself as JSON Schema.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.matrix.config.document import TomlNode


@dataclass(frozen=True)
class TomlValueSchema:
    """The base of the shapes that a TOML value can have."""

    about: str = ""
    """Editors show this description."""

    def check(self, node: TomlNode) -> object:
        """Raise UsageError unless the value has this shape."""
        raise NotImplementedError

    def _keywords(self) -> Mapping[str, object]:
        raise NotImplementedError

    def as_json(self) -> dict[str, object]:
        """Return this shape as JSON Schema, without empty keywords."""
        whole = {"description": self.about, **self._keywords()}
        return {keyword: value for keyword, value in whole.items() if value not in ("", [], {})}

    def repeated(self) -> "ListSchema":
        """Return the shape of a list of such values, with the same description."""
        return ListSchema(self.about, self)


@dataclass(frozen=True)
class ScalarSchema(TomlValueSchema):
    """The shape of one word or number. Its reader checks the value, which has many spellings."""

    kind: Mapping[str, object] = field(default_factory=lambda: {"type": "string"})
    examples: tuple[str | int, ...] = ()

    def check(self, node: TomlNode) -> str:
        return node.text()

    def _keywords(self) -> Mapping[str, object]:
        return {**self.kind, "examples": list(self.examples)}


class BooleanSchema(TomlValueSchema):
    """The shape of `true` or `false`."""

    def check(self, node: TomlNode) -> bool | None:
        return node.switch()

    def _keywords(self) -> Mapping[str, object]:
        return {"type": "boolean"}


@dataclass(frozen=True)
class ListSchema(TomlValueSchema):
    """The shape of a list, or of one value that stands for a list of one."""

    item: TomlValueSchema = ScalarSchema()

    def check(self, node: TomlNode) -> None:
        for item in node.items():
            self.item.check(item)

    def _keywords(self) -> Mapping[str, object]:
        item = self.item.as_json()
        return {"anyOf": [{"type": "array", "items": item}, item]}


@dataclass(frozen=True)
class TableSchema(TomlValueSchema):
    """The shape of a TOML table: its keys, and the shape of the value under each."""

    keys: Mapping[str, TomlValueSchema] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    others: TomlValueSchema | None = None
    """This is the shape under any other key. If it is None, other keys are errors."""
    elsewhere: Mapping[str, str] = field(default_factory=dict)
    """This maps keys that people put here by mistake to the tables where they belong."""

    def check(self, node: TomlNode) -> None:
        entries = node.entries()
        for name in entries if not self.others else ():
            if name not in self.keys and (home := self._home_of(name)):
                node.fail(f"unknown key '{name}' here. It belongs under {home}.")
        node.allow(entries if self.others else self.keys, required=self.required)
        for name, entry in entries.items():
            if shape := self.keys.get(name, self.others):
                shape.check(entry)

    def _home_of(self, name: str) -> str | None:
        """Return the table where a misplaced key belongs. The tables within this one come first."""
        for key, shape in self.keys.items():
            if isinstance(shape, TableSchema) and name in shape.keys:
                return key
        return self.elsewhere.get(name)

    def _keywords(self) -> Mapping[str, object]:
        return {
            "type": "object",
            "properties": {name: shape.as_json() for name, shape in self.keys.items()},
            "required": list(self.required),
            "additionalProperties": self.others.as_json() if self.others else False,
        }
