"""Tells the parameters of CMake functions from a project's variables, and finds their values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from harness.cmake.analysis.scan import CMakeCommandCall

PassedArgument = tuple[CMakeCommandCall, str]
"""This is a call of a function, and the word that it passes for one parameter."""


@dataclass
class _CMakeFunction:
    """The definition of a function or a macro."""

    name: str
    parameters: Sequence[str]
    prefixes: list[str] = field(default_factory=list)
    """`cmake_parse_arguments` puts these before the names of the keyword arguments."""


class FunctionParameters:
    """An index of the function that each command is in, and of the calls of that function."""

    def __init__(self, calls: Sequence[CMakeCommandCall]) -> None:
        self._calls = calls
        self._enclosing: dict[int, _CMakeFunction] = {}
        nested: list[_CMakeFunction] = []
        for call in calls:
            if call.name in ("function", "macro"):
                nested.append(_CMakeFunction(call.first.lower(), call.arguments[1:]))
            elif call.name in ("endfunction", "endmacro"):
                del nested[-1:]
            elif nested:
                self._enclosing[id(call)] = nested[-1]
                if call.name == "cmake_parse_arguments":
                    at = 2 if call.first == "PARSE_ARGV" else 0
                    nested[-1].prefixes += [f"{word}_" for word in call.arguments[at : at + 1]]

    def passed_for(self, name: str, user: CMakeCommandCall) -> list[PassedArgument] | None:
        """Return what is passed for a name that a command reads, or None if it is no parameter."""
        if not (function := self._enclosing.get(id(user))):
            return None
        keywords = [name.removeprefix(p) for p in function.prefixes if name.startswith(p)]
        if not keywords and name not in function.parameters:
            return None

        def passed(call: CMakeCommandCall) -> Iterator[PassedArgument]:
            places = [n + 1 for n, word in enumerate(call.arguments) if word in keywords]
            for place in places if keywords else [function.parameters.index(name)]:
                yield from ((call, word) for word in call.arguments[place : place + 1])

        return [each for call in self._calls if call.name == function.name for each in passed(call)]
