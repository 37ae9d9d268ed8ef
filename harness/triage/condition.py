"""Finds the smallest condition on the axes that separates a failure's red cells from green ones."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, pairwise, product

from harness.matrix import vary_cell
from harness.model.findings import BisectedVersions
from harness.model.matrix import LEADING_AXES, Cell, Value
from harness.model.versions import release
from harness.triage.bisect.releases import CUDA, series_of
from harness.triage.bisect.search import BAD, GOOD, BisectVerdict
from harness.triage.confirm import confirm_pass
from harness.triage.failure import OriginalRunFacts, TriageContext, TriagedFailure, value_on

Point = Mapping[str, Value]
"""A point is a cell's value on each axis."""
AxisCondition = dict[str, tuple[Value | None, ...]]
"""A condition lists the values that it allows on each axis that matters."""

_MOST_CELLS = 8
_MOST_AXES = 4


def holds(when: AxisCondition, point: Point) -> bool:
    """Return whether the point meets the condition."""
    return all(value_on(point, axis) in values for axis, values in when.items())


def smallest(red: Sequence[Point], good: Sequence[Point]) -> list[AxisCondition]:
    """Return the conditions of fewest axes that hold for every red point and for no good one.

    The condition with the fewest values comes first.
    """
    box = _bounding_box(red, good)
    for size in range(min(len(box), _MOST_AXES) + 1):
        each = ({axis: box[axis] for axis in axes} for axes in combinations(box, size))
        if fitting := [when for when in each if not any(holds(when, point) for point in good)]:
            return sorted(fitting, key=lambda when: sum(map(len, when.values())))
    return []


def _bounding_box(red: Sequence[Point], good: Sequence[Point]) -> AxisCondition:
    """Return the red points' values on each axis where some good point has another value."""
    axes = dict.fromkeys([*LEADING_AXES, *(axis for point in (*red, *good) for axis in point)])
    box = {axis: tuple(dict.fromkeys(value_on(point, axis) for point in red)) for axis in axes}
    return {a: values for a, values in box.items() if any(not holds({a: values}, p) for p in good)}


def points(facts: OriginalRunFacts, failure: TriagedFailure) -> tuple[list[Point], list[Point]]:
    """Return the points at which the failure occurs, and those at which it does not."""
    red: list[Point] = [axes for id in failure.cells if (axes := facts.results[id].axes)]
    good: list[Point] = [facts.results[id].axes for id in facts.good_ids(failure)]
    red += [cell.axes for cell, answer in failure.extra_cells if answer is BAD]
    good += [cell.axes for cell, answer in failure.extra_cells if answer is GOOD]
    return red, good


def when_of(facts: OriginalRunFacts, failure: TriagedFailure) -> tuple[AxisCondition, bool]:
    """Return the condition under which the failure occurs, and whether it is exact.

    An inexact condition holds for some good cells too.
    """
    red, good = points(facts, failure)
    if (failure.is_intermittent and not failure.passes_needed) or not red:
        return {}, True
    return (found[0], True) if (found := smallest(red, good)) else (_bounding_box(red, good), False)


def alternatives(facts: OriginalRunFacts, failure: TriagedFailure) -> list[AxisCondition]:
    """Return conditions of which one holds for each red point, and none for a good point."""
    when, is_exact = when_of(facts, failure)
    if is_exact:
        return [when]
    (red, good), found = points(facts, failure), list[AxisCondition]()
    while red and len(found) < _MOST_AXES:
        each = [when for point in red for when in smallest([point], good)]
        if not each:
            break
        found.append(max(each, key=lambda when: sum(holds(when, point) for point in red)))
        red = [point for point in red if not holds(found[-1], point)]
    return [] if red else found


def run_extra_cells(triage: TriageContext, failure: TriagedFailure) -> None:
    """Run cells that the run did not include, wherever the condition is only a guess."""
    for _ in range(_MOST_CELLS):
        tried = {*triage.results, *(cell.id for cell, _ in failure.extra_cells)}
        untried = (cell for cell in _informative_cells(triage, failure) if cell.id not in tried)
        if not (cell := next(untried, None)):
            return
        answer = failure.judge(seen := triage.observe(failure, failure.experiment(cell)))
        if answer is GOOD and failure.is_intermittent:
            answer = confirm_pass(triage, failure, failure.experiment(cell), cell.id)
        failure.extra_cells.append((cell, answer))
        if answer in (GOOD, BAD):
            how = failure.how_it_passes(seen) if answer is GOOD else "fails too"
            triage.note(failure, f"{cell.id}, which the run did not include, {how}.")


def _informative_cells(triage: TriageContext, failure: TriagedFailure) -> Iterator[Cell]:
    """Yield the cells whose result would confirm or refute the best condition so far."""
    red, good = points(triage, failure)
    if not (whens := smallest(red, good)):
        return
    best, known = whens[0], [*red, *good]
    reds = triage.red_cells(failure)
    compilers = {cell.compiler.name: cell.compiler for cell in triage.cells.values()}

    def changed(cell: Cell, values: Mapping[str, Value | None]) -> Cell:
        name = values.get("compiler", cell.compiler.name)
        return vary_cell(cell, {**values, "compiler": compilers.get(str(name), cell.compiler)})

    for axis in dict.fromkeys(axis for point in known for axis in point):
        rest = {other: values for other, values in best.items() if other != axis}
        for value in dict.fromkeys(value_on(point, axis) for point in known):
            # Each value has to have been seen where the other axes allow the failure.
            if not any(holds({**rest, axis: (value,)}, point) for point in known):
                yield from (changed(cell, {axis: value}) for cell in reds[:2])
    for values in product(*best.values()):
        corner = dict(zip(best, values, strict=True))
        if not any(holds({axis: (value,) for axis, value in corner.items()}, p) for p in red):
            yield changed(failure.example, corner)
    for rival, cell in product(whens[1:], reds[:2]):
        for axis, point in product(rival.keys() ^ best.keys(), good):
            other = changed(cell, {axis: value_on(point, axis)})
            if holds(best, other.axes) != holds(rival, other.axes):
                yield other


def compilers_in_order(facts: OriginalRunFacts) -> dict[str, list[str]]:
    """Return the names of the run's compilers by family, oldest first."""
    cells = facts.results.values()
    found = {str(c.axes["compiler"]): c.toolchain for c in cells if c.axes and c.toolchain}
    families: dict[str, list[str]] = {each.compiler: [] for each in found.values()}
    for name, toolchain in sorted(found.items(), key=lambda each: release(each[1].version)):
        families[toolchain.compiler].append(name)
    return families


def by_compiler(facts: OriginalRunFacts, failure: TriagedFailure) -> dict[str, BisectVerdict]:
    """Return the verdict of each compiler that ran where the other axes allow the failure."""
    (red, good), (when, _) = points(facts, failure), when_of(facts, failure)
    rest = {axis: values for axis, values in when.items() if axis != "compiler"}
    answers = {str(point["compiler"]): GOOD for point in good if holds(rest, point)}
    return answers | {str(point["compiler"]): BAD for point in red}


def needs_a_compiler(facts: OriginalRunFacts, failure: TriagedFailure) -> bool:
    """Return whether the failure occurs only with some of the compilers."""
    return "compiler" in when_of(facts, failure)[0]


def first_step(facts: OriginalRunFacts, failure: TriagedFailure) -> BisectedVersions | None:
    """Return the first good compiler version that is followed by a bad one of the same family."""
    if not needs_a_compiler(facts, failure):
        return None
    answers = by_compiler(facts, failure)
    for names in compilers_in_order(facts).values():
        seen = [name for name in names if name in answers]
        for older, newer in pairwise(seen):
            if (answers[older], answers[newer]) == (GOOD, BAD):
                return BisectedVersions(last_good=older, first_bad=newer)
    return None


def first_toolkit_step(facts: OriginalRunFacts, failure: TriagedFailure) -> BisectedVersions | None:
    """Return the first good release of CUDA in the run that is followed by a bad one."""
    when, answers = when_of(facts, failure)[0], dict[str, BisectVerdict]()
    rest = {axis: values for axis, values in when.items() if axis != CUDA}
    good = [
        *facts.good_ids(failure),
        *(c.id for c, answer in failure.extra_cells if answer is GOOD),
    ]
    for id in (*good, *failure.cells) if CUDA in when else ():
        cell = facts.results.get(id)
        if cell and cell.toolchain and cell.toolchain.cuda and holds(rest, cell.axes):
            answers[series_of(cell.toolchain.cuda)] = BAD if id in failure.cells else GOOD
    for older, newer in pairwise(sorted(answers, key=release)):
        if (answers[older], answers[newer]) == (GOOD, BAD):
            return BisectedVersions(last_good=CUDA + older, first_bad=CUDA + newer)
    return None


def in_words(facts: OriginalRunFacts, when: AxisCondition) -> str:
    """Describe a condition in words, such as "clang19 and C++20"."""

    def words(axis: str, values: Sequence[Value | None]) -> list[str]:
        if axis == "compiler":
            families = compilers_in_order(facts).items()
            return [w for family, names in families for w in _version_words(family, names, values)]
        if axis == "std":
            return [f"C++{value}" if isinstance(value, int) else f"std {value}" for value in values]
        return [str(v) if axis == "backend" else f"{axis} {v or 'left out'}" for v in values]

    terms = [words(axis, values) or [*map(str, values)] for axis, values in when.items()]
    return " and ".join(
        f"({' or '.join(term)})" if term[1:] and terms[1:] else " or ".join(term) for term in terms
    )


def _version_words(family: str, names: Sequence[str], red: Sequence[Value | None]) -> list[str]:
    """Name a family's failing versions, as a range where they form one."""
    own = [name for name in names if name in red]
    if not own[1:] or not all(name.removeprefix(family)[:1].isdigit() for name in names):
        return own
    if own == names:
        return [family]
    if own == names[-len(own) :]:
        return [f"{family} ≥ {own[0].removeprefix(family)}"]
    return [f"{family} ≤ {own[-1].removeprefix(family)}"] if own == names[: len(own)] else own
