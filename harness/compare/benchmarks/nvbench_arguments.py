"""Reads and writes the arguments that select NVBench's benchmarks and the values of their axes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_AXIS = re.compile(r"\s*([^\[:=]+?)\s*(?:\[\s*([^\]]*?)\s*\])?\s*=\s*(.+?)\s*")
# A project's own values of these are meant for a smoke test, or for reports of its own.
_DROPPED = {"--profile", "--run-once", "--list", "-l"}
_DROPPED_WITH_VALUE = {"--json", "--jsonbin", "--csv", "--markdown", "--md", "--timeout"}
_DROPPED_WITH_VALUE |= {"--stopping-criterion", "--min-samples", "--target-samples", "--min-time"}
_DROPPED_WITH_VALUE |= {"--max-noise", "--max-angle", "--min-r2", "--skip-time"}
# The harness shows the program only the GPUs that it has locked.
_DROPPED_WITH_VALUE |= {"--devices", "--device", "-d"}
_ROUNDING = 1e-9


class NvbenchAxis(NamedTuple):
    """An axis of a benchmark, with its values as the command line spells them."""

    name: str
    type: str
    flags: str
    values: tuple[str, ...]

    @property
    def is_number(self) -> bool:
        return self.type in ("int64", "float64")

    @property
    def label(self) -> str:
        """Return the first value, as NVBench's own log shows it."""
        value = f"{float(self.values[0]):.5g}" if self.type == "float64" else self.values[0]
        return f"{self.name}={'2^' if self.flags == 'pow2' else ''}{value}"

    def selecting(self) -> list[str]:
        """Return the arguments that select the first value, or none if they cannot be written."""
        value = self.values[0]
        if re.search(r"[\[:=]", self.name) or re.search(r"^$|^\s|\s$|[,\[\]]", value):
            return []
        # A colon would make a range of a single value, but not of a list.
        values = f"[{value},{value}]" if ":" in value else value
        return ["--axis", f"{self.name}{f'[{self.flags}]' if self.flags else ''}={values}"]


class NvbenchChoice(NamedTuple):
    """One `--benchmark` of a command with what follows it, or all benchmarks of one without."""

    benchmark: str | None
    axes: tuple[str, ...] = ()
    options: tuple[str, ...] = ()

    def narrowed(self, axis: NvbenchAxis) -> NvbenchAxis:
        """Return the axis with the values that the command gives it."""
        for spec in self.axes:
            if not (match := _AXIS.fullmatch(spec)):
                raise ValueError(f"'{spec}' is no value for --axis")
            if match[1] == axis.name:
                axis = axis._replace(flags=match[2] or "", values=_values(match[3], axis.type))
        return axis


def parse_nvbench_arguments(words: Sequence[str]) -> tuple[list[str], list[NvbenchChoice]]:
    """Return the arguments that hold for the whole program, and the benchmarks that are chosen."""
    choices, rest = [NvbenchChoice(None)], iter(words)
    for word in rest:
        last = choices[-1]
        if word in ("--benchmark", "-b"):
            choices.append(NvbenchChoice(next(rest, ""), choices[0].axes))
        elif word in ("--axis", "-a"):
            choices[-1] = last._replace(axes=(*last.axes, next(rest, "")))
        elif word in _DROPPED_WITH_VALUE:
            next(rest, None)
        elif word not in _DROPPED:
            choices[-1] = last._replace(options=(*last.options, word))
    return list(choices[0].options), choices[1:] or [choices[0]._replace(options=())]


def _values(spec: str, kind: str) -> tuple[str, ...]:
    """Expand a single value, a list such as [1,2], or a range such as [1:9:2]."""
    inner = spec.removeprefix("[").removesuffix("]")
    if "," in inner or ":" not in inner:
        return tuple(value.strip() for value in inner.split(","))
    first, last, stride = [*map(float if kind == "float64" else int, inner.split(":")), 1][:3]
    if not stride > 0:
        raise ValueError(f"the range {spec} has no end")
    steps = int((last - first) / stride + _ROUNDING)
    return tuple(str(first + step * stride) for step in range(steps + 1))
