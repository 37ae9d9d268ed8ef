import pytest

from harness import HarnessError, plan
from harness.model.results import CellStatus
from harness.pipeline.planning import plan_as_written

MATRIX = """
[axes]
compiler = ["gcc9", "gcc13", "gcc14", "clang17", "clang19", "clang99"]
std = [17, 20, 23]
backend = ["cpu", "cuda-sm90", "hip-gfx942"]
[[exclude]]
when = { compiler = "clang", std = 23 }
reason = "no"
"""


def shards(matrix, count, select=(), **more):
    numbers = range(1, count + 1)
    return [
        plan_as_written(matrix, select, offline=True, shard=f"{k}/{count}", **more) for k in numbers
    ]


@pytest.mark.parametrize("count", [1, 2, 3, 7, 60])
def test_every_cell_is_in_one_shard_and_each_kind_of_work_is_spread(load, count):
    matrix = load(MATRIX)
    parts = shards(matrix, count)
    places = sorted((at, id) for part in parts for id, at in part.shard.places.items())
    assert [id for _, id in places] == [cell.id for cell in matrix.cells]
    assert sorted(c.id for part in parts for c in part.cells) == sorted(id for _, id in places)
    ready = [[c.id for c in part.cells if c.status is CellStatus.READY] for part in parts]
    assert sum(map(len, ready)) == 54 - 9 - 9
    sizes = [[len(part.cells) for part in parts]]
    sizes += [[sum(w in id for id in ids) for ids in ready] for w in ("", "cpu", "cuda", "hip")]
    assert all(max(each) - min(each) <= 1 for each in sizes)


@pytest.mark.parametrize("pairwise", [False, True])
def test_the_host_has_no_say_in_a_shard(load, pairwise):
    matrix = load(MATRIX)
    here = plan(matrix, shard="3/3", pairwise=pairwise, offline=True)
    anywhere = shards(matrix, 3, pairwise=pairwise)[2]
    assert [cell.status for cell in here.cells] != [cell.status for cell in anywhere.cells]
    assert [cell.id for cell in here.cells] == [cell.id for cell in anywhere.cells]
    assert here.shard == anywhere.shard
    assert bool(here.omitted) == pairwise


def test_the_whole_is_known_by_what_the_matrix_means(load):
    def whole(text=MATRIX, select=(), **arguments):
        return shards(load(text, **arguments), 2, select)[0].shard.whole

    assert whole() == whole(MATRIX.replace("\n", "  # a comment\r\n"))
    others = [
        whole(select=["gcc*"]),
        whole(defines={"A": 1}),
        whole(MATRIX + "[[override]]\nflags = '-O0'"),
    ]
    assert len({whole(), *others}) == 4


@pytest.mark.parametrize("text", ["", "1", "0/3", "4/3", "1/0", "a/b", "-1/2", "1/999999999"])
def test_a_bad_shard_is_refused(load, text):
    with pytest.raises(HarnessError, match="Write K/N with K from 1 to N"):
        plan(load(), shard=text, offline=True)
