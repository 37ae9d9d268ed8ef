"""A `[[step]]` runs in the cell at its place, and gives an ordinary result."""

import json
import re
import signal
import subprocess
from contextlib import closing
from xml.etree import ElementTree

import pytest

from clusters import Cluster
from harness import HarnessError, load_matrix
from harness.pipeline.step_process import with_variables
from manual import examples
from quick import bare_project, quick_project
from support import HARNESS, contents, harness, needs_posix, project, run, show, wait_for, write

pytestmark = needs_posix("sh")
TESTED = "add_test(NAME unit COMMAND true)\n"


def step(name, script, after="build", **more):
    keys = {"name": name, "run": ["sh", "-ec", script], "after": after, **more}
    return "[[step]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def matrix(directory, *parts, body=TESTED):
    if body is not None:
        bare_project(directory / "source", body)
    return write(directory / "matrix.toml", '[project]\nsource = "source"\n' + "".join(parts))


def test_steps_run_in_order_in_the_build_directory_with_the_cells_environment(tmp_path):
    body = """
        add_custom_target(product ALL COMMAND sh -c "echo build >> order" VERBATIM)
        add_test(NAME unit COMMAND sh -c "echo test >> order")
        """
    facts = 'test "$PWD" = "$HARNESS_BUILD_DIR"; test -f "$HARNESS_SOURCE_DIR/CMakeLists.txt"'
    file = matrix(
        tmp_path,
        '[[override]]\nenv = { COLOUR = "green" }\n',
        step("last", "echo $HARNESS_CELL $COLOUR >> order", "test", artifacts=["order"]),
        step("first", f"{facts}; echo first >> order", "configure"),
        step("middle", "echo middle >> order"),
        step("elsewhere", "false") + 'when = { config = "Debug" }\n',
        body=body,
    )
    for _ in range(2):
        done = run(tmp_path, file, "--strict")
        assert (done.code, done.cell["status"]) == (0, "passed"), done.output
        assert done.verdicts == {(n, None): "passed" for n in ("first", "middle", "unit", "last")}
        assert "the step elsewhere applies to no cell" in done.output
        order = done.directory / "artifacts" / done.cell["id"] / "last/order"
        assert (
            order.read_text().split() == f"first build middle test {done.cell['id']} green".split()
        )


def test_a_failed_step_fails_the_cell_and_its_diagnostics_are_the_cells(tmp_path):
    said = 'echo "$HARNESS_SOURCE_DIR/CMakeLists.txt:{}:1: {}: <b>bad</b> name [naming]"'
    script = f"{said.format(1, 'warning')}; {said.format(2, 'error')}; exit 7"
    done = run(tmp_path, matrix(tmp_path, step("lint", script, "configure")))
    assert (done.code, done.cell["status"]) == (1, "failed")
    assert done.cell["reason"] == "the step lint failed"
    assert done.verdicts == {("lint", None): "failed", ("unit", None): "passed"}
    own = str(tmp_path / "source/CMakeLists.txt")
    assert done.tests["lint", None]["message"] == f"{own}:2: <b>bad</b> name [naming]"
    found = [(each["severity"], each["file"], each["line"]) for each in done.cell["diagnostics"]]
    assert found == [("warning", own, 1), ("error", own, 2)]
    assert len([*ElementTree.parse(done.directory / "junit.xml").iter("failure")]) == 1


@pytest.mark.slow
def test_the_manuals_clang_tidy_step_passes_sound_code_and_shows_a_finding(tmp_path):
    (example,) = (
        e.text for e in examples("toml") if e.text.startswith('[[step]]\nname = "clang-t')
    )
    source = project(tmp_path / "source", "add_library(a src/a.cpp)")
    file = matrix(tmp_path, re.sub(r"when = .*\n", "", example), body=None)
    for body, verdict in (("return *p;", "passed"), ("p = nullptr; return *p;", "failed")):
        write(source / "src/a.cpp", f"#include <string>\nint get(int* p) {{ {body} }}\n")
        done = run(tmp_path, file, "--build-only")
        assert done.verdicts == {("clang-tidy", None): verdict}, done.output
    assert "null pointer" in done.cell["diagnostics"][0]["message"]


def test_a_further_error_of_a_red_step_is_a_new_failure(tmp_path):
    def code(*names):
        said = "".join(f"echo 'a.cpp:1:1: error: unused {name}'; " for name in names)
        flags = ["--history", tmp_path / "history", "--fail-on-new"]
        return run(tmp_path, matrix(tmp_path, step("lint", f"{said}false")), *flags).code

    assert [code("x"), code("x"), code("x", "y"), code("y")] == [1, 0, 1, 0]


def test_the_build_sees_a_steps_files_and_never_those_of_an_earlier_run(tmp_path):
    body = "add_executable(app main.cpp)\nadd_test(NAME app COMMAND app)"
    main = '#if __has_include("made.h")\n#include "made.h"\n#endif\nint main() { return VALUE; }\n'
    body += "\ntarget_include_directories(app PRIVATE ${PROJECT_BINARY_DIR})"
    source = quick_project(tmp_path / "source", body, main=main)
    value, before = tmp_path / "value", contents(source)
    script = f'echo "#define VALUE $(cat {value})" > made.h; echo >> "$HARNESS_SOURCE_DIR/main.cpp"'
    file = matrix(tmp_path, step("generate", script, "configure"), body=None)
    for number, verdict in (("0", "passed"), ("1", "failed")):
        value.write_text(number)
        assert run(tmp_path, file).verdicts["app", None] == verdict
    broken = run(tmp_path, matrix(tmp_path, step("generate", "false", "configure"), body=None))
    assert broken.cell["status"] == "build-failed"
    assert contents(source) == before


def test_steps_that_need_a_failed_build_are_named(tmp_path):
    parts = step("size", "true"), step("script", "true", "test")
    file = matrix(tmp_path, *parts, body="add_custom_target(broken ALL COMMAND false)")
    done = run(tmp_path, file, "--check", "headers")
    assert (done.cell["status"], done.verdicts) == ("build-failed", {})
    assert done.cell["never_ran"] == ["(headers)", "script", "size"]


def test_fail_fast_lists_the_steps_that_it_kept_from_running(tmp_path):
    done = run(tmp_path, matrix(tmp_path, step("a", "false"), step("b", "true")), "--fail-fast")
    assert (done.code, done.verdicts) == (1, {("a", None): "failed", ("b", None): "not-run"})


def test_a_step_and_a_test_of_one_name_keep_their_own_results(tmp_path):
    file = matrix(tmp_path, step("unit", "false"))
    assert run(tmp_path, file).verdicts == {
        ("unit (step)", None): "failed",
        ("unit", None): "passed",
    }
    assert run(tmp_path, file, "--last-failed").verdicts == {("unit", None): "failed"}


def test_only_a_step_after_the_tests_can_stand_in_for_them(tmp_path):
    early = run(tmp_path, matrix(tmp_path, step("lint", "true"), body=""), "--strict")
    assert (early.code, early.cell["status"]) == (3, "built")
    late = run(tmp_path, matrix(tmp_path, step("script", "true", "test"), body=""), "--strict")
    assert (late.code, late.cell["status"]) == (0, "passed")


def test_a_selection_and_rules_apply_to_steps(tmp_path):
    file = matrix(
        tmp_path,
        step("prepare", "touch ready"),
        step("script", "test -f ready", "test"),
        step("slow", "sleep 60", "test", timeout=0.2),
        step("broken", "false", "test"),
        '[[step]]\nname = "absent"\nrun = "./scripts/check.sh"\nafter = "test"\n',
        '[[tests]]\nwhen = { binary = "broken" }\nknown_failure = "not yet"\n',
    )
    done = run(tmp_path, file)
    assert done.verdicts["slow", None] == "timed-out"
    assert done.verdicts["broken", None] == "expected-failure"
    assert "$HARNESS_SOURCE_DIR/PATH" in done.tests["absent", None]["message"]
    assert not [note for note in done.cell["notes"] if "matches no binary" in note]
    assert run(tmp_path, file, "--filter", "script").verdicts == {("script", None): "passed"}
    assert run(tmp_path, file, "--filter", "nothing").code == 3
    assert run(tmp_path, file, "--build-only").verdicts == {("prepare", None): "passed"}


def test_artifacts_keep_their_paths_and_hold_no_secret_and_no_file_of_the_host(tmp_path):
    outside = write(tmp_path / "outside.txt", "private")
    script = f"mkdir -p a/b; echo key $API_TOKEN > a/b/x.txt; ln -s {outside} a/y.txt; false"
    file = matrix(tmp_path, step("My docs", script, artifacts=["a", "*.pdf"]))
    done = run(tmp_path, file, API_TOKEN="0123456789")
    assert any("left no file that matches *.pdf" in note for note in done.cell["notes"])
    assert harness("merge", done.directory, "--report", tmp_path / "merged").returncode == 1
    for directory in (done.directory, tmp_path / "merged"):
        (kept,) = directory.glob("artifacts/*/My-docs-*/**/*.txt")
        assert (kept.parts[-3:], kept.read_text()) == (("a", "b", "x.txt"), "key **********\n")
    run(tmp_path, matrix(tmp_path))
    assert not (done.directory / "artifacts").exists()


def test_an_artifact_with_a_secret_packed_in_it_is_left_out(tmp_path):
    script = "echo key $API_TOKEN > a; echo key > b; tar czf a.tgz a; tar czf b.tgz b"
    file = matrix(tmp_path, step("pack", script, artifacts=["*.tgz"]))
    done = run(tmp_path, file, API_TOKEN="0123456789")
    assert [kept.name for kept in done.directory.glob("artifacts/*/pack/*")] == ["b.tgz"]
    assert any("does not keep a.tgz" in note for note in done.cell["notes"])


def test_an_archive_carries_failures_files_and_the_steps_that_are_left(tmp_path):
    file = matrix(
        tmp_path,
        step("prepare", "echo ready > data"),
        step("lint", "false"),
        step("script", 'grep ready data; test -f "$HARNESS_SOURCE_DIR/CMakeLists.txt"', "test"),
    )
    built, archive = run(tmp_path, file, "--build-only"), tmp_path / "cells.tar.gz"
    assert harness("pack", built.directory, "-o", archive).returncode == 0
    assert harness("test", archive, "--report", tmp_path / "tested").returncode == 1
    (cell,) = show(tmp_path / "tested")["cells"]
    verdicts = {each["binary"]: each["verdict"] for each in cell["tests"]}
    assert verdicts == {"prepare": "passed", "lint": "failed", "unit": "passed", "script": "passed"}
    assert (cell["status"], cell["reason"]) == ("failed", "the step lint failed")


def test_a_gpu_worker_runs_the_last_steps_and_keeps_the_builders_failure(tmp_path):
    parts = (
        '[axes]\nbackend = "cuda-sm90"\n',
        step("lint", "echo $WORKER > who; false", artifacts=["who"]),
        step("script", "echo $WORKER $CUDA_VISIBLE_DEVICES > who", "test", artifacts=["who"]),
    )
    project(tmp_path / "source", f"find_package(CUDAToolkit)\n{TESTED}")
    with closing(Cluster(tmp_path / "cluster")) as cluster:
        cluster.add("builder")
        cluster.add("tester", gpu="0, GPU-bbb, NVIDIA H100, 9.0, 580.1")
        done = run(tmp_path, matrix(tmp_path, *parts, body=None), "--cluster", cluster.address)
    assert (done.code, done.cell["reason"]) == (1, "the step lint failed"), done.output
    assert [done.verdicts[name, None] for name in ("unit", "script")] == ["passed", "passed"]
    kept = {f.parent.name: f.read_text().split() for f in done.directory.glob("artifacts/*/*/who")}
    assert kept == {"lint": ["builder"], "script": ["tester", "GPU-bbb"]}


def test_an_interrupted_step_is_owed_and_runs_again(tmp_path):
    started = tmp_path / "started"
    file = matrix(tmp_path, step("wait", f"test -e {started} || {{ touch {started}; sleep 60; }}"))
    flags = ["--report", tmp_path / "run", "--work", tmp_path / "work"]
    with subprocess.Popen([*HARNESS, "run", file, *flags], stdout=subprocess.DEVNULL) as child:
        wait_for(started.exists)
        child.send_signal(signal.SIGINT)
    (cell,) = show(tmp_path / "run")["cells"]
    assert [(r["binary"], r["cause"]) for r in cell["tests"]] == [("wait", "interrupted")]
    assert harness("pack", tmp_path / "run", "-o", tmp_path / "a.tar.gz").returncode == 2
    done = run(tmp_path, file, "--resume")
    assert done.verdicts == {("wait", None): "passed", ("unit", None): "passed"}


def test_variables_are_put_in_words_but_never_in_a_script():
    env = {"HARNESS_SOURCE_DIR": "/a $(b)", "HARNESS_CELL": "c"}
    words = ["gcc", "-c", "${HARNESS_SOURCE_DIR}/x.c", "-D$HARNESS_CELL", "$HARNESS_CELLS", "$HOME"]
    assert with_variables(words, env)[2:] == ["/a $(b)/x.c", "-Dc", "$HARNESS_CELLS", "$HOME"]
    script = ["bash", "-eu", "-c", 'ls "$HARNESS_SOURCE_DIR"']
    assert with_variables(script, env) == script


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('name = "a"\nrun = "make && make test"', "no shell runs this command"),
        ('name = "a"\nrun = """\nmake\nmake test"""', "these lines would be one command"),
        ('name = "a"\nrun = []', "no program to run"),
        ('name = "a"\nrun = "x"\nafter = "tests"', "Did you mean 'test'"),
        ('name = "(package)"\nrun = "x"', "Choose another"),
        ('name = "a"\nrun = "x"\nartifacts = "../*"', "leads out of its directory"),
        ('name = "a"\nrun = "x"\n[[step]]\nname = "a"\nrun = "y"', "another step is named"),
    ],
)
def test_a_bad_step_is_refused_with_the_fix(tmp_path, text, words):
    with pytest.raises(HarnessError, match=words):
        load_matrix(matrix(tmp_path, f"[[step]]\n{text}\n"))
