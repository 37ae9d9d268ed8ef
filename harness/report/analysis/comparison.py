"""Lays a comparison out as tables, which the terminal, the page and Markdown then draw."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.model.comparison import (
    BenchmarkChange,
    BinaryChange,
    ChangeKind,
    ComparedPair,
    Comparison,
    CompileTime,
    KernelChange,
    RegressionOrigin,
    SpeedVerdict,
)
from harness.model.results import counted, tally

_TONES = {SpeedVerdict.SLOWER: "red", SpeedVerdict.UNCLEAR: "amber", SpeedVerdict.FASTER: "green"}
_WORST_FIRST = (*_TONES, SpeedVerdict.SAME)
# One compile's time is a noisy measure, so only a large change of it is worth a row.
_NOTABLE_SECONDS, _NOTABLE_FACTOR = 0.5, 1.25


class ComparisonRow(NamedTuple):
    """One kernel, benchmark, binary or object in a table."""

    name: str
    word: str
    """This says what became of it, such as `slower`."""
    tone: str
    """This is `red`, `amber`, `green` or `grey`."""
    values: tuple[str, ...]
    remarks: tuple[str, ...] = ()
    diff: str = ""


@dataclass(frozen=True)
class ComparisonTable:
    """One part of a pair's report, with the rows that matter most at the top."""

    title: str
    summary: str
    headings: tuple[str, ...]
    """These are the headings of the rows' `values`."""
    rows: Sequence[ComparisonRow]


def pair_title(pair: ComparedPair) -> str:
    """Name the two sides of a pair."""
    if pair.base:
        return f"{pair.new}: from {pair.base[:10]} to the working tree"
    return f"from {pair.old} to {pair.new}"


def describe_comparison(comparison: Comparison) -> str:
    """Sum up all pairs in a few words, without calling free of regressions what is not known."""
    pairs, count = comparison.pairs, comparison.regression_count
    unclear = sum(len(pair.unclear) for pair in pairs)
    skipped, faulty = sum(bool(p.skipped) for p in pairs), sum(bool(p.errors) for p in pairs)
    if all(pair.skipped or (pair.errors and not any(pair_tables(pair))) for pair in pairs):
        return "nothing was compared"
    is_open = unclear or skipped or faulty
    parts = [counted(count, "regression") if count else "no regression" + " found" * bool(is_open)]
    parts += [f"{counted(unclear, 'benchmark')} unclear"] * bool(unclear)
    parts += [f"{counted(faulty, 'pair')} not compared in full"] * bool(faulty)
    parts += [f"{counted(skipped, 'pair')} skipped"] * bool(skipped)
    return ", ".join(parts)


def pair_tables(pair: ComparedPair) -> Iterator[ComparisonTable]:
    """Yield a table for each kind of thing that either side of the pair has."""
    if pair.benchmarks:
        yield _benchmarks(pair)
    if pair.kernels or pair.kernels_compared:
        yield _kernels(pair)
    if pair.binaries or pair.binaries_compared:
        yield _binaries(pair)
    if pair.compile_times:
        yield _compile_times(pair.compile_times)


def _benchmarks(pair: ComparedPair) -> ComparisonTable:
    def row(each: BenchmarkChange) -> ComparisonRow:
        ratio = f"{each.ratio:.3f}" if each.ratio else ""
        interval = "{:.3f} to {:.3f}".format(*each.interval) if each.interval else ""
        return ComparisonRow(
            f"{each.binary} {each.name}".strip(),
            each.verdict,
            _TONES.get(each.verdict, "grey"),
            (ratio, interval, str(each.rounds)),
            (*filter(None, [each.reason]), *_origin(each.origin)),
        )

    ordered = sorted(
        pair.benchmarks, key=lambda b: (_WORST_FIRST.index(b.verdict), -(b.ratio or 0))
    )
    verdicts = tally(each.verdict for each in ordered)
    summary = f"{verdicts}, at a threshold of {pair.threshold * 100:g}%"
    headings = "new time / old", "interval", "rounds"
    return ComparisonTable("benchmarks", summary, headings, [*map(row, ordered)])


def _kernels(pair: ComparedPair) -> ComparisonTable:
    def row(each: KernelChange) -> ComparisonRow:
        counts = each.registers, each.spill_bytes, each.shared_bytes, each.instructions
        spills = "began to spill" if each.began_to_spill else "spills more"
        return ComparisonRow(
            each.name,
            spills if each.is_regression else each.change,
            "red" if each.is_regression else "grey",
            (each.architecture, *(_from_to(*both) for both in counts)),
            (*_succession(each), *_origin(each.origin)),
            each.diff,
        )

    ordered = sorted(pair.kernels, key=lambda each: not each.is_regression)
    summary = _among([each.change for each in ordered], pair.kernels_compared)
    headings = "architecture", "registers", "spill bytes", "shared bytes", "instructions"
    return ComparisonTable("kernels", summary, headings, [*map(row, ordered)])


def _binaries(pair: ComparedPair) -> ComparisonTable:
    def row(each: BinaryChange) -> ComparisonRow:
        added, removed = each.symbols_added, each.symbols_removed
        symbols = [f"{len(s)} {word}" for s, word in ((removed, "removed"), (added, "added")) if s]
        lines = [*(f"-{name}" for name in removed), *(f"+{name}" for name in added)]
        values = _from_to(*each.bytes) + _percent(*each.bytes), ", ".join(symbols)
        tone = "amber" if removed else "grey"
        return ComparisonRow(each.name, each.change, tone, values, diff="\n".join(lines))

    ordered = sorted(pair.binaries, key=lambda b: (not b.symbols_removed, -_distance(*b.bytes)))
    changes = [each.change for each in ordered]
    summary = _among(changes, pair.binaries_compared, "the same size and symbols")
    return ComparisonTable("binaries", summary, ("bytes", "exported symbols"), [*map(row, ordered)])


def _compile_times(times: Sequence[CompileTime]) -> ComparisonTable:
    def seconds(value: float) -> str:
        return f"{value:.1f} s"

    def is_notable(each: CompileTime) -> bool:
        less, more = sorted(value or 0.0 for value in each.seconds)
        return more - less >= _NOTABLE_SECONDS and more >= less * _NOTABLE_FACTOR

    def row(each: CompileTime) -> ComparisonRow:
        old, new = each.seconds
        word = "one side" if old is None or new is None else "longer" if new > old else "shorter"
        sides = [side for side, was in zip(("old", "new"), each.reused, strict=True) if was]
        values = _from_to(old, new, seconds) + _percent(old, new), " and ".join(sides)
        return ComparisonRow(each.object, word, "grey", values)

    both = [(old, new) for old, new in (each.seconds for each in times) if old and new]
    totals = sum(old for old, _ in both), sum(new for _, new in both)
    summary = f"{_from_to(*totals, seconds)} for {counted(len(both), 'object')} of both sides"
    ordered = sorted(filter(is_notable, times), key=lambda each: -_distance(*each.seconds))
    headings = "time", "measured in an earlier run"
    return ComparisonTable("compile time", summary, headings, [*map(row, ordered)])


def _succession(kernel: KernelChange) -> tuple[str, ...]:
    """Say which removed kernel the spills of an added one are measured against."""
    if not (kernel.succeeds and kernel.is_regression):
        return ()
    spills = f"{count:,} bytes" if (count := kernel.succeeds.spill_bytes) else "nothing"
    return (f"It was added in place of a kernel that spilled {spills}: {kernel.succeeds.name}",)


def _origin(origin: RegressionOrigin | None) -> tuple[str, ...]:
    return (origin.evidence,) if origin else ()


def _among(changes: Sequence[ChangeKind], total: int, same: str = "the same code") -> str:
    """Count the changes, and what is left of the total: `2 changed, 7 with the same code`."""
    rest = [f"{total - len(changes)} with {same}"] * (total > len(changes))
    return ", ".join(filter(None, [tally(changes), *rest]))


def _from_to(
    old: float | None, new: float | None, spell: Callable[[float], str] = "{:,}".format
) -> str:
    """Write two values as `40 -> 32`, and equal ones once."""
    before, after = ("-" if value is None else spell(value) for value in (old, new))
    return before if before == after else f"{before} -> {after}"


def _percent(old: float | None, new: float | None) -> str:
    if not (old and new) or old == new:
        return ""
    return f" ({new / old - 1:+.1%})" if new < 2 * old else f" ({new / old:.1f} x)"


def _distance(old: float | None, new: float | None) -> float:
    return abs((new or 0) - (old or 0))
