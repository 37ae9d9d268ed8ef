"""`harness compare` builds both sides, and says what differs and what it could not compare."""

import json

import pytest

from harness.compare import parse_threshold
from harness.model.errors import UsageError
from quick import bare_project, quick_project
from support import commit, contents, git, harness, needs_linux, show, write

LIBRARIES = """
    add_library(shared SHARED a.cpp)
    add_library(static STATIC b.cpp)
    add_executable(tool main.cpp)
"""
WHERE = "const char* where() { return __FILE__; }\n"


def compare(scratch, *arguments, **env):
    places = "--report", scratch / "run", "--work", scratch / "work"
    done = harness("compare", "--json", *places, *arguments, cwd=scratch, **env)
    return done, json.loads(done.stdout or "null")


@needs_linux("ELF libraries")
def test_a_commit_is_compared_with_the_working_tree_which_is_only_read(tmp_path):
    source = quick_project(
        tmp_path / "source",
        LIBRARIES + "add_executable(gone main.cpp)",
        a="int f(int x) { return x; } int kept() { return 1; }" + WHERE,
        b="template <class T> T t(T x) { return x; } int g() { return t(1); }",
        main=WHERE + "int main() {}",
    )
    base = commit(source)
    quick_project(
        source,
        LIBRARIES,
        a="int f(long x) { return x; } int kept() { return 1; }" + WHERE,
        b="template <class T> T t(T x) { return x; } int g() { return t(1.5); } void h() {}",
    )
    before, summary = contents(source), tmp_path / "summary.md"
    arguments = "--source", source, "--base", "HEAD", "--fail-on-regression", "--strict"
    done, found = compare(tmp_path, *arguments, GITHUB_STEP_SUMMARY=summary, GITHUB_ACTIONS="true")
    assert (done.returncode, found["format"], found["complete"]) == (0, 1, True)
    assert contents(source) == before
    (pair,) = found["pairs"]
    assert (pair["old"], pair["new"], pair["base"]) == (*["host-cxxdefault-cpu"] * 2, base)
    changes = {b["name"]: (b["symbols_removed"], b["symbols_added"]) for b in pair["binaries"]}
    assert changes == {
        "gone": ([], []),
        "shared": (["f(int)"], ["f(long)"]),
        "static": ([], ["h()"]),
    }
    assert (pair["binaries"][0]["change"], pair["binaries"][0]["bytes"][1]) == ("removed", None)
    assert show(tmp_path / "run")["comparison"]["pairs"] == found["pairs"]
    assert "-f(int)" in done.stderr and "-f(int)" in summary.read_text("utf-8")

    # An object from a cache has the time of the compile that made it.
    times = {each["object"]: each for each in pair["compile_times"]}
    assert all(times["CMakeFiles/shared.dir/a.cpp.o"]["seconds"])
    assert times["CMakeFiles/gone.dir/main.cpp.o"]["seconds"][1] is None
    (again,) = compare(tmp_path, *arguments)[1]["pairs"]
    assert [t["seconds"] for t in again["compile_times"]] == [t["seconds"] for t in times.values()]
    assert again["compile_times"][1]["reused"] == [True, True]
    assert not any(cell["compiled"] for cell in show(tmp_path / "run")["cells"])


@needs_linux("ELF libraries")
def test_two_cells_are_compared_in_the_order_given(tmp_path):
    text = "#if __cplusplus > 201703\nvoid modern() {}\n#endif\n"
    source = quick_project(tmp_path / "source", "add_library(lib SHARED a.cpp)", a=text)
    flags = "--source", source, "--std", 14, "--std", 17, "--std", 20
    done, found = compare(tmp_path, *flags, "--cells", "*cxx20*", "host-cxx17-cpu")
    (pair,) = found["pairs"]
    assert (done.returncode, pair["old"], pair["new"]) == (0, "host-cxx20-cpu", "host-cxx17-cpu")
    assert [each["symbols_removed"] for each in pair["binaries"]] == [["modern()"]]
    assert len(show(tmp_path / "run")["cells"]) == 2


def test_a_side_that_does_not_build_is_never_the_same(tmp_path):
    source = bare_project(tmp_path / "source", "message(FATAL_ERROR broken ${CMAKE_SOURCE_DIR}/a)")
    commit(source)
    bare_project(source, "")
    done, found = compare(tmp_path, "--source", source, "--base", "HEAD", "--fail-on-regression")
    assert (done.returncode, found["complete"]) == (3, False)
    (error,) = found["pairs"][0]["errors"]
    assert error.startswith("host-cxxdefault-cpu@base ended as configure-failed")
    assert f"{source}/a" not in done.stderr, "the base's file is not the checkout's"
    assert "comparison: nothing was compared" in done.stderr
    assert "broken" in done.stderr and "harness triage" not in done.stderr
    assert "@base" not in "".join(line for line in done.stderr.splitlines() if "reproduce" in line)


def test_the_base_has_its_own_toolchain_file_and_the_other_differences_are_named(tmp_path):
    lists = """
        option(SMALL_BENCHMARKS "" OFF)
        include(local.cmake OPTIONAL)
        message(STATUS "tuned for ${TUNING}")
    """
    source = bare_project(tmp_path / "source", lists)
    text = '[project]\nsource = "."\ndefines = { CMAKE_TOOLCHAIN_FILE = "tuning.cmake" }\n'
    write(source / ".gitignore", "local.cmake\nnotes.txt")
    for tuning in ("size", "speed"):
        write(source / "tuning.cmake", f"set(TUNING {tuning})")
        write(source / "matrix.toml", f"{text}# {tuning}")
        commit(source)
    write(source / "local.cmake", "")
    write(source / "notes.txt", "")
    _, found = compare(tmp_path, source / "matrix.toml", "--base", "HEAD~")
    logs = sorted((tmp_path / "run/logs").glob("*/configure.log"))
    assert ["tuned for size" in log.read_text("utf-8") for log in logs] == [False, True]
    assert found["pairs"][0]["notes"] == [
        "matrix.toml has changed since the base, but both sides are built by today's.",
        "git ignores local.cmake, so only the working tree is built with that.",
        "no benchmark was built, so none was timed. Try -D SMALL_BENCHMARKS=ON.",
    ]


def test_a_base_without_the_project_is_named(tmp_path):
    write(tmp_path / "top/README", "")
    commit(tmp_path / "top")
    source = bare_project(tmp_path / "top/library", "")
    done, _ = compare(tmp_path, "--source", source, "--base", "HEAD")
    assert done.returncode == 3 and "the base commit does not have the project" in done.stderr


def test_shards_merge_and_leave_no_history_of_their_own(tmp_path):
    commit(source := bare_project(tmp_path / "source", ""))
    flags = "--source", source, "--base", "HEAD", "--axis", "x=a", "--axis", "x=b"
    for number in (1, 2):
        done = harness("compare", *flags, "--shard", f"{number}/2", cwd=tmp_path)
        assert done.returncode == 0, done.stdout
    shards = [each for each in (tmp_path / "reports").iterdir() if each.name != "latest"]
    assert [show(each)["changes"] for each in shards] == [None, None]
    assert harness("merge", *shards, "--report", tmp_path / "merged").returncode == 0
    pairs = show(tmp_path / "merged")["comparison"]["pairs"]
    assert sorted(each["new"][-3:] for each in pairs) == ["x_a", "x_b"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give either --base REV or --cells OLD NEW"),
        (["--base", "HEAD", "--cells", "a", "b"], "Give either"),
        (["--base", "nowhere"], "has no commit 'nowhere'"),
        (["--base", "--output=x"], "has no commit"),
        (["--cells", "*17*", "*17*"], "twice"),
        (["--cells", "*17*", "*"], "Name one of them"),
        (["--cells", "*17*", "host-cxx23-cpu"], "--cells 'host-cxx23-cpu' matches no cell"),
        (["--cells", "*17*", "*20*", "--pairwise"], "Drop -k"),
        (["--base", "HEAD", "--budget", "nan"], "--budget is nan"),
    ],
)
def test_a_wrong_command_line_is_refused_before_anything_is_written(tmp_path, flags, message):
    commit(source := bare_project(tmp_path / "source", ""))
    done, _ = compare(tmp_path, "--source", source, "--std", 17, "--std", 20, *flags)
    assert done.returncode == 2 and message in done.stderr
    assert not (tmp_path / "run").exists()


def test_a_base_needs_a_commit(tmp_path):
    git(source := bare_project(tmp_path / "source", ""), "init", "-q")
    done, _ = compare(tmp_path, "--source", source, "--base", "HEAD")
    assert done.returncode == 2 and "not in a git checkout with a commit" in done.stderr


@pytest.mark.parametrize(("text", "fraction"), [("5%", 0.05), ("10", 0.1), (" 0.5 %", 0.005)])
def test_the_threshold_is_a_percentage(text, fraction):
    assert parse_threshold(text) == pytest.approx(fraction)


@pytest.mark.parametrize(
    ("text", "advice"), [("0.05", "Write 5% or 0.05%"), ("0", "above 0"), ("5,5%", "such as 5%")]
)
def test_a_threshold_that_may_be_misread_is_refused(text, advice):
    with pytest.raises(UsageError, match=advice):
        parse_threshold(text)
