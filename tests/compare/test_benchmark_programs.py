"""`harness compare` with real Google Benchmark programs.

Most benchmarks here report a manual time, which no noise can move.
"""

import json

import pytest

from support import commit, harness, project, write

HEAD = r"""
#include <benchmark/benchmark.h>
#include <cstdio>
#include <cstdlib>
#include <unistd.h>
inline void takes(benchmark::State& state, double milliseconds) {
  for (auto _ : state) state.SetIterationTime(milliseconds / 1000);
}
#define MANUAL(name, ...) static auto* BENCHMARK_PRIVATE_NAME(n) = benchmark::RegisterBenchmark( \
  name, [](benchmark::State& state) { __VA_ARGS__; })->UseManualTime()
"""


@pytest.fixture(scope="module")
def library(installed):
    """CMake's lines for a `bench(name)` that makes a program from name.cpp."""
    prefix = installed("benchmark")
    return f"""
    include_directories({prefix}/include)
    link_directories({prefix}/lib)
    function(bench name)
      add_executable(${{name}} ${{name}}.cpp)
      target_link_libraries(${{name}} ${{ARGN}} benchmark)
    endfunction()
    """


class Compared:
    def __init__(self, source, *flags, **env):
        places = ["--work", source.parent / "work", "--report", source.parent / "run"]
        flags = ["--source", source, "--compiler", "gcc", "--base", "HEAD", *places, *flags]
        self.done = harness("compare", *flags, "--json", **env)
        (self.pair,) = json.loads(self.done.stdout)["pairs"]
        self.rows = {
            (row["binary"], row["name"].replace("/manual_time", "")): row
            for row in self.pair["benchmarks"]
        }

    def verdicts(self, binary):
        return {name: row["verdict"] for (own, name), row in self.rows.items() if own == binary}


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


KINDS = r"""
constexpr bool is_new = false;
MANUAL("slower", takes(state, is_new ? 1.2 : 1));
MANUAL("faster", takes(state, is_new ? 1 : 2));
MANUAL("same", takes(state, is_new ? 1.02 : 1));
MANUAL("same<a, b[1]>(*|^$) {x} \\ \"é\"+?", takes(state, is_new ? 3 : 1));
MANUAL("twin", takes(state, 1));
MANUAL("twin", takes(state, is_new ? 2 : 1));
MANUAL("units", takes(state, 1))->Unit(is_new ? benchmark::kSecond : benchmark::kNanosecond);
MANUAL("means", takes(state, is_new ? 2 : 1))->Repetitions(2)->ReportAggregatesOnly();
MANUAL("threads", takes(state, is_new ? 2 : 1))->Threads(2);
MANUAL("curve", takes(state, 1); state.SetComplexityN(state.range(0)))
  ->Arg(1)->Arg(2)->Complexity();
MANUAL("nan", takes(state, 1); state.counters["x"] = __builtin_nan(""));
MANUAL("cold", static int calls = 0; takes(state, calls++ ? (is_new ? 2 : 1) : 50));
MANUAL("skips", if (is_new) state.SkipWithMessage("no AVX"); else takes(state, 1));
MANUAL("errs", if (is_new) state.SkipWithError("wrong sum"); else takes(state, 1));
MANUAL("crashes", if (is_new) abort(); takes(state, 1));
MANUAL("hangs", if (is_new) pause(); takes(state, 1));
MANUAL("ruled_out", abort());
MANUAL(is_new ? "added" : "removed", takes(state, 1));
static void waits(benchmark::State& state) {
  for (auto _ : state) is_new ? usleep(1000) : getpid();
}
BENCHMARK(waits);
int main(int argc, char** argv) {
  printf("a banner\nprocess %d\n", getpid());
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
}
"""
REGISTERED = r"""
#include <cstring>
static double argument;
static double factor() {
  double found = 0;
  if (FILE* file = fopen("made.txt", "r")) { fscanf(file, "%lf", &found); fclose(file); }
  return found * argument * atof(getenv("OF_TEST")) * atof(getenv("OF_RULE"));
}
MANUAL("chosen", takes(state, factor()));
MANUAL("other", abort());
int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  argument = atof(argv[1]);
  benchmark::RunSpecifiedBenchmarks();
}
"""
RULES = """
[[tests]]
when = { case = "ruled_out*" }
skip = "it needs a licence"
[[tests]]
when = { case = "hangs*" }
timeout = 2
[[tests]]
env = { OF_RULE = "1" }
"""


@pytest.fixture(scope="module")
def kinds(tmp_path_factory, library):
    body = """
    bench(kinds)
    target_link_options(kinds PRIVATE -s)
    add_test(NAME starts COMMAND kinds --benchmark_filter=NONE)
    bench(registered)
    file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/place)
    add_test(NAME make COMMAND sh -c "echo 2 > place/made.txt")
    add_test(NAME smoke COMMAND registered 1.0 --benchmark_filter=chosen --benchmark_dry_run)
    set_tests_properties(make PROPERTIES FIXTURES_SETUP data)
    set_tests_properties(smoke PROPERTIES FIXTURES_REQUIRED data ENVIRONMENT OF_TEST=1
                         WORKING_DIRECTORY ${CMAKE_BINARY_DIR}/place)
    add_executable(broken broken.cpp)
    add_executable(tool tool.cpp)
    add_executable(unbuilt EXCLUDE_FROM_ALL tool.cpp)
    target_link_libraries(unbuilt benchmark)
    """
    scratch = tmp_path_factory.mktemp("kinds")
    sources = {
        "kinds": HEAD + KINDS,
        "registered": HEAD + REGISTERED,
        "broken": 'const char* flag = "benchmark_list_tests"; int main() { return 1; }',
        "tool": "int main() { __builtin_trap(); }",
    }
    source = project(scratch / "source", library + body, **sources)
    matrix = write(scratch / "matrix.toml", f"[project]\nsource = '{source}'\n{RULES}")
    commit(source)
    edit(source / "kinds.cpp", "is_new = false", "is_new = true")
    edit(source / "CMakeLists.txt", "registered 1.0", "registered 1.5")
    edit(source / "CMakeLists.txt", "OF_TEST=1", "OF_TEST=3")
    return Compared(source, matrix)


def test_each_benchmark_gets_its_verdict(kinds):
    slower = ["slower", 'same<a, b[1]>(*|^$) {x} \\ "é"+?', "twin (2)", "means/repeats:2"]
    slower += ["threads/threads:2", "cold", "waits"]
    unclear = ["skips", "errs", "crashes", "hangs", "ruled_out", "added", "removed"]
    assert kinds.verdicts("kinds") == {
        **dict.fromkeys(slower, "slower"),
        **dict.fromkeys(["same", "twin", "units", "curve/1", "curve/2", "nan"], "same"),
        **dict.fromkeys(unclear, "unclear"),
        "faster": "faster",
    }
    row = kinds.rows["kinds", "slower"]
    assert [row["ratio"], *row["interval"]] == pytest.approx([1.2, 1.2, 1.2])


@pytest.mark.parametrize(
    ("name", "words", "is_error"),
    [
        ("skips", "no AVX", False),
        ("errs", "wrong sum", True),
        ("crashes", "SIGABRT", True),
        ("hangs", "no result after 2 s", True),
        ("ruled_out", "it needs a licence", False),
        ("added", "only ", False),
    ],
)
def test_a_benchmark_without_a_time_says_why(kinds, name, words, is_error):
    row = kinds.rows["kinds", name]
    assert words in row["reason"]
    assert row["ratio"] is None
    assert any(error.startswith(name) for error in kinds.pair["errors"]) == is_error


def test_a_registered_program_runs_as_ctest_and_the_rules_say(kinds):
    assert kinds.verdicts("registered") == {"chosen": "slower"}
    assert kinds.rows["registered", "chosen"]["ratio"] == pytest.approx(4.5)


def test_programs_that_give_no_benchmarks_are_named_and_others_are_not_started(kinds):
    assert kinds.verdicts("broken") == {"broken": "unclear"}
    assert any("broken was not timed: it cannot list" in each for each in kinds.pair["errors"])
    assert any("leaves out unbuilt" in note for note in kinds.pair["notes"])
    assert not kinds.verdicts("tool")


def test_identical_programs_are_the_same_without_a_run_but_only_with_evidence(tmp_path, library):
    body = """
    add_compile_options(-g)
    add_library(speed SHARED speed.cpp)
    bench(alone benchmark_main)
    bench(linked speed benchmark_main)
    target_compile_definitions(alone PRIVATE DATA="${CMAKE_SOURCE_DIR}/data.txt")
    """
    alone = """MANUAL("read", double n = 0; FILE* file = fopen(DATA, "r");
                      fscanf(file, "%lf", &n); fclose(file); takes(state, n));"""
    source = project(
        tmp_path / "source",
        library + body,
        alone=HEAD + alone,
        linked=HEAD + 'double speed(); MANUAL("call", takes(state, speed()));',
        speed="double speed() { return 1; }",
    )
    write(source / "data.txt", "1")
    commit(source)
    write(source / "README.md", "Prose changes nothing.")
    edit(source / "alone.cpp", 'MANUAL("read', '/* Nor does a comment. */ MANUAL("read')
    edit(source / "speed.cpp", "1", "2")
    rows = Compared(source).rows
    assert (rows["alone", "read"]["verdict"], rows["alone", "read"]["rounds"]) == ("same", 0)
    assert rows["linked", "call"]["verdict"] == "slower"

    write(tmp_path / "hidden/scipy.py", "raise ImportError")
    bare = Compared(source, PYTHONPATH=tmp_path / "hidden")
    assert (bare.verdicts("alone"), bare.verdicts("linked")) == (
        {"read": "same"},
        {"call": "unclear"},
    )
    assert "its extra [compare]" in bare.pair["errors"][0]

    write(source / "data.txt", "3")
    filtered = Compared(source, "--filter", "rea*")
    assert {key: row["verdict"] for key, row in filtered.rows.items()} == {
        ("alone", "read"): "slower"
    }
