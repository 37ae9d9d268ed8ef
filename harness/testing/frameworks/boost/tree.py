"""Reads the tree of a Boost.Test binary, and works out which cases its filters select.

The binary's own listing ignores filters, so their rules are repeated here.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from harness.testing.frameworks import numbers

_NODE = re.compile(r'tu([^\[ ]+)\[shape=[^"]*?color=(green|yellow),label="(.*)"\];')
_EDGE = re.compile(r"tu(\S+) -> tu([^\[;]+)(\[color=red.*)?;")
_PLACE = re.compile(r"\|[^|]*\([^()|]*\)(?=\||$)")
_TOLERATED = re.compile(r"\|expected failures=([^|]{1,20})")
# A filter cannot spell these, and only old versions leave them in a name.
_UNSELECTABLE = re.compile("^[@+!]|[:*/,\ufffd]|^$")
_DEEPEST = 100


@dataclass(eq=False)
class BoostTestUnit:
    """A suite or a case of a Boost.Test binary."""

    name: str
    is_enabled: bool = True
    """If true, it runs when no filter is given."""
    labels: Sequence[str] = ()
    expected_failures: int = 0
    is_suite: bool = False
    path: str = ""
    """This is its name after those of its suites, as in `suite/case`. The module's is empty."""
    parent: "BoostTestUnit | None" = None
    children: list["BoostTestUnit"] = field(default_factory=list)
    dependencies: list["BoostTestUnit"] = field(default_factory=list)

    def walk(self) -> Iterator["BoostTestUnit"]:
        """Yield this unit and all that are under it, in the order of their declaration."""
        yield self
        for child in self.children:
            yield from child.walk()

    def lineage(self) -> Iterator["BoostTestUnit"]:
        """Yield this unit and the suites around it, the innermost first."""
        unit: BoostTestUnit | None = self
        while unit:
            yield unit
            unit = unit.parent

    def case_paths(self) -> list[str]:
        """Return the paths of the cases under this unit, or its own if it is a case."""
        return [unit.path for unit in self.walk() if not unit.is_suite]


@dataclass(frozen=True)
class BoostTestTree:
    """The suites and cases of a Boost.Test binary."""

    module: BoostTestUnit = field(default_factory=lambda: BoostTestUnit("", is_suite=True))

    @cached_property
    def cases(self) -> dict[str, BoostTestUnit]:
        """Return the cases by their paths."""
        return {unit.path: unit for unit in self.module.walk() if not unit.is_suite}

    def selection(self, filters: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the cases that run under these filters, and those that count as disabled."""
        has_selector = any(not each.startswith(("!", "+")) for each in filters)
        on = set() if has_selector else {unit for unit in self.module.walk() if unit.is_enabled}
        wanted = (each.removeprefix("+") for each in filters if not each.startswith("!"))
        pending = [unit for each in wanted for unit in self._matching(each)]
        while pending:
            if (unit := pending.pop()) in on:
                continue
            for each in (*unit.walk(), *list(unit.lineage())[1:-1]):
                on.add(each)
                pending += [needed for needed in each.dependencies if needed not in on]
        unwanted = (unit for f in filters if f.startswith("!") for unit in self._matching(f[1:]))
        on.difference_update(each for unit in unwanted for each in unit.walk())
        off = (path for path, unit in self.cases.items() if not (unit in on or unit.is_enabled))
        running = [path for path, unit in self.cases.items() if unit in on]
        return running, [] if has_selector else list(off)

    def needed_by(self, cases: Iterable[str]) -> set[str]:
        """Return the cases that these depend on, directly or through suites and other cases."""
        units = (self.cases[case] for case in cases if case in self.cases)
        pending = [needed for unit in units for u in unit.lineage() for needed in u.dependencies]
        seen: set[BoostTestUnit] = set()
        while pending:
            if (unit := pending.pop()) not in seen:
                seen.add(unit)
                pending += unit.children
                pending += [needed for each in unit.lineage() for needed in each.dependencies]
        return {unit.path for unit in seen if not unit.is_suite}

    def _matching(self, pattern: str) -> list[BoostTestUnit]:
        if pattern.startswith("@"):
            return [unit for unit in self.module.walk() if pattern[1:] in unit.labels]
        units = [self.module]
        for level in filter(None, pattern.split("/")):
            names = list(filter(None, level.split(",")))
            children = (child for unit in units for child in unit.children)
            units = [child for child in children if any(_fits(child.name, n) for n in names)]
        return units


def _fits(name: str, pattern: str) -> bool:
    """Return whether a name matches a pattern, in which a star counts only at either end."""
    if pattern.startswith("*"):
        return pattern[1:-1] in name if pattern.endswith("*") else name.endswith(pattern[1:])
    return name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern


def read_boost_tree(drawing: str) -> BoostTestTree | None:
    """Read the output of `--list_content=DOT`.

    Return None if it is incomplete, or has a name that no filter could select.
    """
    units: dict[str, BoostTestUnit] = {}
    dependencies: list[tuple[str, str]] = []
    suites: list[BoostTestUnit] = []
    last = None
    for line in (line.removesuffix("\r") for line in drawing.split("\n")):
        if node := _NODE.fullmatch(line):
            last = units[node[1]] = _unit(node[3], is_enabled=node[2] == "green")
            if suites:
                if _UNSELECTABLE.search(last.name):
                    return None
                last.parent, last.path = suites[-1], f"{suites[-1].path}/{last.name}".lstrip("/")
                suites[-1].children.append(last)
        elif (edge := _EDGE.fullmatch(line)) and edge[3]:
            dependencies.append((edge[1], edge[2]))
        elif line == "{" and last and len(suites) < _DEEPEST:
            last.is_suite = True
            suites.append(last)
        elif line == "}" and suites:
            closed = suites.pop()
            if not suites:
                for dependent, needed in dependencies:
                    if dependent in units and needed in units:
                        units[dependent].dependencies.append(units[needed])
                return BoostTestTree(closed)
    return None


def _unit(label: str, *, is_enabled: bool) -> BoostTestUnit:
    """Return the unit for a label such as `name|file(7)|expected failures=1|labels: @a @b`."""
    described, _, labels = label.partition("|labels: @")
    place = _PLACE.search(described)
    name, rest = (described[: place.start()], described[place.end() :]) if place else (label, "")
    tolerated = _TOLERATED.search(rest)
    count = int(numbers.digits(tolerated[1]) or 0) if tolerated else 0
    return BoostTestUnit(name, is_enabled, labels.split(" @") if labels else (), count)
