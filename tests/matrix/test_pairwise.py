import json
from itertools import combinations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import harness as api
from harness.matrix.select.pairwise import pairwise_cover
from harness.model.matrix import Cell, CompilerRequest
from support import harness, planned, project, run

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def cell(row, included=False):
    axes = {f"axis{n}": value for n, value in enumerate(row) if value is not None}
    return Cell(id=str(row), axes=axes, compiler=CompilerRequest(name="host"), included=included)


def grid(*sizes):
    return [cell(row) for row in product(*map(range, sizes))]


def pairs(rows):
    return {pair for axes in rows for pair in combinations(sorted(axes.items()), 2)}


def pairs_in(cells, ids=None):
    return pairs(each.axes for each in cells if ids is None or each.id in ids)


@st.composite
def matrices(draw, most=60, gaps=True):
    """Ready and unavailable cells, with any holes. Some lack an axis, and some are includes."""
    values = [st.integers(0, n) for n in draw(st.lists(st.integers(0, 3), min_size=2, max_size=5))]
    values[2:] = [each | st.none() if gaps else each for each in values[2:]]
    rows = draw(st.lists(st.tuples(*values), max_size=most, unique=True))
    cells = [cell(row, included=gaps and draw(st.integers(0, 9)) == 9) for row in rows]
    split = draw(st.integers(0, len(cells)))
    return cells[:split], cells[split:]


@seeded
@given(matrices())
def test_every_pair_stays_and_goes_to_a_ready_cell_if_one_has_it(matrix):
    ready, unavailable = matrix
    cells, kept = ready + unavailable, pairwise_cover(ready, unavailable)
    assert {each.id for each in cells if each.included} <= kept <= {each.id for each in cells}
    assert pairs_in(ready, kept) == pairs_in(ready)
    assert pairs_in(cells, kept) == pairs_in(cells)


@seeded
@given(matrices(most=11, gaps=False))
def test_a_small_matrix_gets_the_smallest_subset_there_is(matrix):
    cells = matrix[0] + matrix[1]
    fewer = combinations(cells, len(pairwise_cover(cells)) - 1) if cells else ()
    assert all(pairs_in(subset) != pairs_in(cells) for subset in fewer)


@seeded
@given(matrices(gaps=False))
def test_an_unavailable_cell_stays_only_for_a_pair_of_its_own(matrix):
    ready, unavailable = matrix
    kept = pairwise_cover(ready, unavailable)
    for id in kept & {each.id for each in unavailable}:
        assert pairs_in(ready + unavailable, kept - {id}) != pairs_in(ready + unavailable)


@pytest.mark.parametrize(
    ("sizes", "most"),
    [
        ((3,) * 5, 11),
        ((2,) * 13, 7),
        ((5, 4, 4, 3, 3, 3, 2, 2), 20),
        ((20, 5, 5, 5, 4), 100),
        ((4,) * 6, 20),
        ((10,) * 4, 112),
        ((2500, 2, 2), 5000),
    ],
)
def test_full_grids_come_out_small(sizes, most):
    cells = grid(*sizes)
    kept = pairwise_cover(cells)
    assert len(kept) <= most
    assert pairs_in(cells, kept) == pairs_in(cells)


def test_includes_count_towards_the_pairs():
    square = {(0, 0, 1), (0, 1, 0), (1, 0, 0), (1, 1, 1)}
    cells = [cell(row, included=row in square) for row in product(range(2), repeat=3)]
    assert pairwise_cover(cells) == set(map(str, square))


WIDE = """
[axes]
compiler = ["gcc", "/no/such/g++-13"]
std = [11, 14, 17]
backend = ["cpu", "cuda-sm80"]
cuda = ["12.1", "12.2"]
config = ["Release", "Debug", "MinSizeRel"]
[[exclude]]
when = { std = 11, config = "Debug" }
reason = "no"
[[include]]
cell = { compiler = "gcc", std = 11, stdlib = "libc++" }
[[include]]
cell = { compiler = "gcc", std = 17, sanitizer = "address" }
"""


def test_a_plan_keeps_the_pairs_of_its_own_cells(matrix_file, gcc):
    file = matrix_file(WIDE)
    whole = planned(file, "--offline")
    few = planned(file, "--offline", "--pairwise", PYTHONHASHSEED=1)
    assert len(few) < len(whole) / 2
    assert few == {id: whole[id] for id in whole if id in few}
    assert few == planned(file, "--offline", "--pairwise", PYTHONHASHSEED=2)
    for statuses in (["ready"], ["ready", "unavailable"]):
        had, kept = (
            pairs(each["axes"] for each in cells.values() if each["status"] in statuses)
            for cells in (whole, few)
        )
        assert had and kept == had
    excluded = [id for id, each in few.items() if each["status"] == "excluded"]
    assert excluded == ["gcc-cxx11-cpu-stdlib_libc++"]

    omitted, flags = len(whole) - len(few), ("--offline", "--pairwise")
    assert f"--pairwise left out {omitted} cells" in harness("plan", file, *flags).stdout
    assert json.loads(harness("plan", file, "--json", *flags).stdout)["omitted"] == omitted
    plan = api.plan(api.load_matrix(file), pairwise=True, offline=True)
    assert [each.id for each in plan.cells] == list(few)


def test_a_plan_with_only_excluded_cells_keeps_their_reasons(matrix_file):
    file = matrix_file('[axes]\nstd = [17, 20]\n[[exclude]]\nwhen = { std = "*" }\nreason = "no"')
    assert len(planned(file, "--pairwise")) == 2


def test_a_run_takes_the_subset_and_a_rerun_loses_no_failure(tmp_path, matrix_file, gcc):
    source = project(tmp_path / "source", "no_such_command()", languages="NONE")
    file = matrix_file("[axes]\nx = [1, 2]\ny = [1, 2]\nz = [1, 2]", source)
    few = run(tmp_path, file, "--pairwise")
    assert len(few.cells) == 4
    assert "--pairwise left out 4 cells" in few.output
    assert len(run(tmp_path, file).cells) == 8
    assert len(run(tmp_path, file, "--pairwise", "--last-failed").cells) == 8
