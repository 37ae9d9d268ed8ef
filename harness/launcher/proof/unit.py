"""A translation unit's intermediate code, reduced to where its pointers go and what it reads.

A *value* is a pointer or a record, together with all the memory that can be reached from it.
Numbers are not values. They hold something of the path only after a read, which ends the proof.
"""

import re
from collections.abc import Callable, Iterable

GLOBAL = "@"
"""This begins the name of each value that is a global variable."""
RESULT, FURTHER_ARGUMENTS = "<retval>", "..."
_PUNCTUATION = re.compile(r"[(\[{]|[)\]}]|,")


class IntermediateCall:
    """One call in a function."""

    def __init__(self, callee: str | None, values: list[str | None], numbers: list[str]) -> None:
        self.callee = callee
        """This is the symbol that is called, or None for a call through a pointer."""
        self.values = values
        """This has the result and then each argument, with None for any that is no value."""
        self.numbers = numbers
        """This has the arguments that are numbers, as they are written."""


class IntermediateFunction:
    """What one function does with its values, in no order."""

    def __init__(self) -> None:
        self.interface = [RESULT]
        """This has the result and then each parameter."""
        self.calls: list[IntermediateCall] = []
        self.read: list[str] = []
        """The function makes a number from each of these values, or does something unknown."""
        self.fields_read: list[str] = []
        """The function loads a number from a named field of each of these."""
        self.globals: set[str] = set()
        self._joined: dict[str, str] = {}

    def join(self, values: Iterable[str]) -> str | None:
        """Record that the values may reach the same memory. Return one of them, if there is any."""
        first = None
        for value in values:
            if value.startswith(GLOBAL):
                self.globals.add(value)
            group = self.group(value)
            if first is None:
                first = group
            elif group != first:
                self._joined[group] = first
        return first

    def group(self, value: str) -> str:
        """Return the one value that stands for all those joined with this one."""
        while value in self._joined:
            value = self._joined[value]
        return value


class IntermediateUnit:
    """The symbols of one translation unit. A function is parsed only if the path comes near it."""

    def __init__(self, parse: Callable[[str, "IntermediateUnit"], IntermediateFunction]) -> None:
        self.parse = parse
        self.bodies: dict[str, str] = {}
        """This has the code of each function that the unit defines."""
        self.aliases: dict[str, str] = {}
        self.functions: set[str] = set()
        """This has every function, whether or not the unit defines it."""
        self.address_taken: set[str] = set()
        self.variables: dict[str, set[str]] = {}
        """This has each variable that may hold the path, with those in its initialiser."""

    def set_variables(self, initialisers: dict[str, set[str]], open_to_path: set[str]) -> None:
        """Keep the variables that can be written or are the path, and those that refer to one."""
        # Type information is constant, though compilers declare some of it as if it were not.
        kept = {name for name in open_to_path if not name.startswith(("_ZTV", "_ZTI", "_ZTS"))}
        while more := {n for n, refs in initialisers.items() if n not in kept and refs & kept}:
            kept |= more
        self.variables = {name: initialisers[name] & kept for name in kept}

    def resolved(self, name: str) -> str:
        """Return the symbol for which this one is another name, or else this one."""
        return self.resolved(self.aliases[name]) if name in self.aliases else name


def list_at(text: str, start: int) -> list[str]:
    """Return the items of the list that begins with the bracket at that offset."""
    items, depth, since = [], 0, start + 1
    for mark in _PUNCTUATION.finditer(text, start):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if not depth or (depth == 1 and mark[0] == ","):
            items.append(text[since : mark.start()].strip())
            since = mark.end()
        if not depth:
            return [item for item in items if item]
    raise ValueError(f"The list in {text!r} does not end.")
