"""Reads ninja's whole graph at once, so that no question about it costs a process per target."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from harness.cmake.cell_dir import CellDirectory
from harness.cmake.introspect import ninja_graph

_PHONY = "phony"
# ninja draws a step with one input and one output as an arrow, and any other step as an ellipse.
_DRAWN = re.compile(
    r'^"(\w+)" (?:\[label="(.*)"(, shape=ellipse)?\]|-> "(\w+)"(?: \[(.*)\])?)\r?$', re.MULTILINE
)


@dataclass(eq=False)
class GraphEdge:
    """One edge of ninja's graph: a step, or a phony name for several files."""

    is_phony: bool
    inputs: list[str] = field(default_factory=list)
    """A change to one of these files makes ninja run the step again."""
    order_only: list[str] = field(default_factory=list)
    """The step only waits for these files."""
    outputs: list[str] = field(default_factory=list)


class BuildGraph:
    """The part of ninja's graph that some goals need. File names have forward slashes."""

    def __init__(self, drawing: str) -> None:
        """Parse the output of `ninja -t graph`."""
        lines = _DRAWN.findall(drawing)
        files = {at: label for at, label, is_edge, end, _ in lines if not (is_edge or end)}
        edges = {at: GraphEdge(label == _PHONY) for at, label, is_edge, _, _ in lines if is_edge}
        self.producers: dict[str, GraphEdge] = {}
        """This has the edge that makes each file."""
        self._consumers: defaultdict[str, list[GraphEdge]] = defaultdict(list)
        self._stand_ins: dict[str, str] = {}
        self._phonies: dict[frozenset[str], str] = {}
        for start, _, _, end, style in lines:
            if not end:
                continue
            edge = edges.get(start) or edges.get(end) or GraphEdge(style == f'label=" {_PHONY}"')
            if start in files:
                (edge.order_only if "dotted" in style else edge.inputs).append(files[start])
                self._consumers[files[start]].append(edge)
            if end in files:
                edge.outputs.append(files[end])
                self.producers[files[end]] = edge

    @classmethod
    def of(cls, tree: CellDirectory, goals: Sequence[str]) -> "BuildGraph":
        """Ask ninja for the graph of these goals. It is empty if ninja knows no such goal."""
        return cls(ninja_graph.drawing_of_graph(tree, goals))

    def blocked_by(self, failed: Iterable[str]) -> set[str]:
        """Return the outputs of the failed steps, and all files that wait for one of those.

        Each text has the outputs of one step, joined by spaces as ninja prints them.
        """
        most = 1 + max((name.count(" ") for name in self.producers), default=0)
        names = (name for text in failed for name in _runs_of_words(text.replace("\\", "/"), most))
        return _reached(filter(self.producers.__contains__, names), self._made_from)

    def needed_by(self, names: Iterable[str]) -> set[str]:
        """Return these files, and all files that they wait for."""
        return _reached(names, self._awaited_by)

    def steps_before(self, name: str) -> frozenset[str]:
        """Return names for the steps that a file waits for. Equal sets mean the same steps."""
        return frozenset(filter(None, map(self._stand_in, self._awaited_by(name))))

    def _stand_in(self, name: str) -> str:
        """Return one name for the steps behind a file or a phony name, or "" if there are none."""
        known, waiting = self._stand_ins, [name]
        while waiting:
            if (last := waiting.pop()) in known:
                continue
            edge = self.producers.get(last)
            if not (edge and edge.is_phony):
                known[last] = last if edge else ""
            elif unknown := [each for each in self._awaited_by(last) if each not in known]:
                waiting += [last, *unknown]
            elif len(steps := frozenset(known[each] for each in self._awaited_by(last)) - {""}) > 1:
                known[last] = self._phonies.setdefault(steps, last)
            else:
                known[last] = "".join(steps)
        return known[name]

    def _made_from(self, name: str) -> Iterator[str]:
        return (output for edge in self._consumers.get(name, ()) for output in edge.outputs)

    def _awaited_by(self, name: str) -> list[str]:
        edge = self.producers.get(name)
        return [*edge.inputs, *edge.order_only] if edge else []


def _runs_of_words(text: str, most: int) -> Iterator[str]:
    """Yield each run of up to `most` words, since a file's name may have spaces too."""
    words = text.split(" ")
    for start in range(len(words)):
        yield from (" ".join(words[start : start + 1 + more]) for more in range(most))


def _reached(names: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """Return the names, and all that any number of steps to a neighbour leads to."""
    waiting = list(reached := set(names))
    while waiting:
        waiting += (new := set(neighbours(waiting.pop())) - reached)
        reached |= new
    return reached
