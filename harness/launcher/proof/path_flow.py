"""Follows the path through a unit's intermediate code, to every place where it could be read.

An optimiser can only fold a read that the code has. Each doubt counts as a read. A function with no
body in the unit ends the trail, since the compiler cannot see what it does either.
"""

from harness.launcher.proof import library
from harness.launcher.proof.opaque_path import PATH_SYMBOL
from harness.launcher.proof.unit import (
    FURTHER_ARGUMENTS,
    GLOBAL,
    IntermediateCall,
    IntermediateFunction,
    IntermediateUnit,
)

Positions = frozenset[int]
"""These say which of a function's result, at 0, and its arguments can reach the path."""
_NONE: Positions = frozenset()


class PathIsReadError(Exception):
    """The code may read the path's characters. The message is the symbol of that function."""


class PathFlow:
    """The values of one unit from which the path can be reached."""

    def __init__(self, unit: IntermediateUnit) -> None:
        self._unit = unit
        self._parsed: dict[str, IntermediateFunction] = {}
        self._variables = {name for name in unit.variables if name.startswith(PATH_SYMBOL)}
        self._results: dict[tuple[str, Positions], Positions] = {}
        """This has the positions that reach the path after a call, by those that did before."""
        self._visited: set[tuple[str, Positions]] = set()
        self._indirect = {unit.resolved(name) for name in unit.address_taken}
        self._sought: set[int] = set()
        self._is_copied = False
        self._field_reader = ""

    def sought_characters(self) -> set[int]:
        """Return the characters that the code looks for, or raise `PathIsReadError`."""
        starts: set[str] = set()
        followed: set[str] = set()
        known = None
        while known != (known := self._knowledge()):
            for name, others in self._unit.variables.items():
                if not self._variables.isdisjoint({name, *others}):
                    self._variables |= {name, *others}
            givers = {name for (name, given), got in self._results.items() if got and not given}
            for symbol in (self._variables | givers) - followed:
                starts |= self._users_of(symbol)
                followed.add(symbol)
            self._visited.clear()
            for name in sorted(starts):
                self._visit(name, _NONE)
        # A copy may have put characters where a record has its fields.
        if self._is_copied and self._field_reader:
            raise PathIsReadError(self._field_reader)
        return self._sought

    def _knowledge(self) -> int:
        """Return a number that grows with everything that is learnt."""
        return len(self._variables) + sum(map(len, self._results.values()))

    def _users_of(self, symbol: str) -> set[str]:
        unit = self._unit
        if symbol in self._indirect:
            return {*unit.bodies}
        names = [symbol, *(name for name in unit.aliases if unit.resolved(name) == symbol)]
        return {user for user, body in unit.bodies.items() if any(name in body for name in names)}

    def _function(self, name: str) -> IntermediateFunction:
        if name not in self._parsed:
            self._parsed[name] = self._unit.parse(name, self._unit)
        return self._parsed[name]

    def _visit(self, name: str, given: Positions) -> Positions:
        """Follow the path through a function that gets it at those positions."""
        if (key := (name, given)) in self._visited:
            return self._results.get(key, _NONE)
        self._visited.add(key)
        function = self._function(name)
        group, interface = function.group, function.interface
        reaching = {group(interface[n]) if interface[n:] else FURTHER_ARGUMENTS for n in given}
        reaching |= {group(each) for each in function.globals if each[1:] in self._variables}
        count = None
        while count != (count := len(reaching)):
            for call in function.calls:
                groups = [value and group(value) for value in call.values]
                passed = frozenset(n for n, each in enumerate(groups) if each in reaching)
                got = self._follow(call, passed, name)
                reaching.update(each for n, each in enumerate(groups) if each and n in got)
        if not reaching.isdisjoint(map(group, function.read)):
            raise PathIsReadError(name)
        if not reaching.isdisjoint(map(group, function.fields_read)):
            self._field_reader = name
        self._variables |= {
            each.removeprefix(GLOBAL) for each in function.globals if group(each) in reaching
        }
        got = frozenset(n for n, value in enumerate(interface) if group(value) in reaching)
        self._results[key] = self._results.get(key, _NONE) | got
        return self._results[key]

    def _follow(self, call: IntermediateCall, passed: Positions, caller: str) -> Positions:
        """Return the positions of a call that reach the path afterwards."""
        got = _NONE
        for symbol in self._callees(call, passed):
            effect = library.effect_of(symbol, call, caller) if passed else None
            if effect == library.READS:
                raise PathIsReadError(caller)
            if effect in (library.PASSES_ON, library.COPIES, library.SEARCHES):
                self._is_copied |= effect == library.COPIES
                if effect == library.SEARCHES:
                    self._sought.add(int(call.numbers[0]) % 256)
                got |= {*range(len(call.values))}
            elif not passed:
                got |= self._results.get((symbol, _NONE), _NONE)
            elif not effect and symbol in self._unit.bodies:
                got |= self._visit(symbol, passed)
        return got

    def _callees(self, call: IntermediateCall, passed: Positions) -> list[str]:
        """Return the functions that the optimiser may find the call to be one of."""
        if call.callee:
            return [self._unit.resolved(call.callee)]
        if not passed:
            return [name for name in self._indirect if self._results.get((name, _NONE))]
        return [
            name
            for name in self._indirect
            if name not in self._unit.bodies or self._takes(name, len(call.values))
        ]

    def _takes(self, name: str, positions: int) -> bool:
        interface = self._function(name).interface
        return len(interface) == positions or interface[-1] == FURTHER_ARGUMENTS
