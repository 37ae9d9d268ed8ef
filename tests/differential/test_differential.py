"""After any change, a run gives the verdicts of a fresh configure, build and ctest."""

import sys
from itertools import product

import pytest

from differential.run import COMPILERS, Difference, compare
from differential.traits import BUILDS, COMPILES, CONFIGURES, TRAITS
from differential.world import Outcome, World
from support import needs_linux

pytestmark = needs_linux("ELF, ar and sh")

QUICK = {"gcc": {"gcc"}}
TRUSTING = [
    sys.executable,
    "-c",
    "from harness.cmake.reuse import checkpoint\n"
    "checkpoint.first_changed_path = lambda states: None\n"
    "from harness.cli.main import main; main()",
]
"""A harness that does not look at outside files before it skips a step."""


@pytest.mark.parametrize("seed", [0, 1])
def test_random_changes_give_what_a_fresh_build_gives(tmp_path, seed):
    assert compare(tmp_path, seed, 5, compilers=QUICK)["changes"] == 5


def test_the_comparison_finds_a_harness_that_reuses_without_evidence(tmp_path):
    with pytest.raises(Difference, match="turned off"):
        compare(tmp_path, 0, 5, compilers=QUICK, harness=TRUSTING)


def plain(traits, *, is_traceable):
    return [
        n for n, t in traits.items() if t.is_traceable == is_traceable and t.needs in ("", "gcc")
    ]


def failing(world, outcome):
    return set(world.names) - outcome.passed


def is_skipped(world):
    return "was not run" in world.last.log("configure") and "no work" in world.last.log("build")


def small_groups(*families):
    """Each change costs a run of its whole project, so a project has only a few traits."""
    for traits, compiles in product(families, (True, False)):
        names = [
            n for n in plain(traits, is_traceable=True) if traits[n].uses_a_compiler == compiles
        ]
        yield from (names[start : start + 5] for start in range(0, len(names), 5))


@pytest.mark.parametrize(
    "names", [*small_groups(COMPILES, CONFIGURES, BUILDS)], ids=lambda names: names[0]
)
def test_a_cell_is_skipped_until_any_one_input_changes(tmp_path, names):
    world = World(tmp_path, names)
    assert [world.by_harness().is_green, world.by_harness().is_green] == [True, True]
    assert is_skipped(world)
    # These stop the build, after which nothing is skipped anyway.
    breaking = ("hides_a_system_header", "comment_that_a_warning_reads")
    for name in sorted(world.names, key=breaking.__contains__):
        world.flip(name, "keeping its date")
        assert failing(world, world.by_harness()) == world.off, name
    # CMake logs a search that succeeds in another way than one that fails.
    for name in (name for name in world.names if name.startswith("find_")):
        world.flip(name, "keeping its date")
        assert failing(world, world.by_harness()) == world.off, name


@pytest.mark.parametrize("name", plain(TRAITS, is_traceable=False))
def test_an_input_that_leaves_no_trace_is_never_stale(tmp_path, name):
    world = World(tmp_path, [name])
    assert world.by_harness().is_green
    if name == "spoilt_data":
        assert world.by_harness().is_green
    world.flip(name, "keeping its date")
    assert world.by_harness() == Outcome(False, frozenset())


def test_the_compiler_cache_gives_no_old_object_to_a_new_work_directory(tmp_path):
    world = World(tmp_path, [n for n, trait in COMPILES.items() if trait.needs in ("", "gcc")])
    assert world.by_harness().is_green
    for name in world.names:
        world.flip(name, "with an old date")
    (tmp_path / "work").rename(tmp_path / "old")
    assert world.by_harness() == Outcome(False, frozenset())


@pytest.mark.parametrize(
    ("names", "compiler"),
    [
        (["cuda_host_branch", "cuda_host_header"], "gcc"),
        (["module"], "clang19" if "modules" in COMPILERS["clang19"] else "gcc14"),
        (["embed", "precompiled_header", "define_that_a_pragma_reads"], "clang19"),
        (["discovered_cases"], "gcc"),
    ],
    ids=lambda each: each if isinstance(each, str) else each[0],
)
def test_what_needs_another_compiler_or_a_framework_is_never_stale(tmp_path, names, compiler):
    world = World(tmp_path, names, compiler)
    assert world.by_harness().is_green
    for name in names:
        world.flip(name, "with an old date")
    outcome = world.by_harness()
    assert (outcome.is_green, outcome.passed - {"discovered_cases.a"}) == (False, set())
    assert world.last.cell["status"] == "failed"
