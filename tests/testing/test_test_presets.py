"""The test preset that has the same name as a cell's configure preset."""

import json
import subprocess

import pytest

from harness.cmake import build_tool_path
from quick import bare_project
from support import harness, run, show, write

BODY = r"""
    add_test(NAME unit_env COMMAND sh -c [[test "$WHO $KEPT $OWN" = "ci base test" -a -f "$DATA"]])
    set_tests_properties(unit_env PROPERTIES ENVIRONMENT OWN=test FIXTURES_REQUIRED ready)
    add_test(NAME unit_built COMMAND sh -c [[test -f "$BUILT/CTestTestfile.cmake"]])
    add_test(NAME prepare COMMAND true)
    set_tests_properties(prepare PROPERTIES FIXTURES_SETUP ready)
    add_test(NAME unit_network COMMAND false)
    set_tests_properties(unit_network PROPERTIES LABELS online)
    add_test(NAME unit_broken COMMAND false)
    add_test(NAME soak COMMAND false)
    add_test(NAME slow COMMAND sleep 600)
    add_test(NAME second_try COMMAND sh -c "test -f tried || ! touch tried")
"""
SELECTED = {(name, None): "passed" for name in ("unit_env", "unit_built", "prepare")}


@pytest.fixture
def source(tmp_path):
    source = bare_project(tmp_path / "source", BODY)
    base = {
        "name": "base",
        "hidden": True,
        "environment": {"WHO": "base", "KEPT": "base", "OWN": "preset"},
        "filter": {"include": {"name": "^unit"}, "exclude": {"label": "online"}},
    }
    variables = {
        "WHO": "${presetName}",
        "TOP": "${sourceDir}",
        "DATA": "$env{TOP}/cmake/base.json",
        "BUILT": "${sourceDir}/out/ci",
    }
    execution = {"timeout": 1, "repeat": {"mode": "until-pass", "count": 2}, "scheduleRandom": True}
    never = {"type": "const", "value": False}
    union = {"name": "try", "index": {"start": 7, "end": 7}, "useUnion": True}
    tests = {
        "ci": {"inherits": "base", "environment": variables},
        "timed": {"filter": {"include": union}, "execution": execution},
        "elsewhere": {"inherits": "base", "condition": never},
    }
    tests["ci"]["filter"] = {"exclude": {"name": "broken$"}}
    presets = {
        "version": 4,
        "include": ["cmake/base.json"],
        "configurePresets": [{"name": n, "binaryDir": "out/${presetName}"} for n in tests],
        "testPresets": [{"name": n, "configurePreset": n, **each} for n, each in tests.items()],
    }
    write(source / "cmake/base.json", json.dumps({"version": 4, "testPresets": [base]}))
    write(source / "CMakePresets.json", json.dumps(presets))
    return source


def test_its_filters_and_environment_hold_in_a_run_an_archive_and_an_export(
    tmp_path, source, matrix_file
):
    matrix = matrix_file('preset = "ci"', source)
    result = run(tmp_path, matrix)
    assert result.verdicts == SELECTED, result.output
    assert "leaves out 5 tests: unit_network, unit_broken, soak" in " ".join(result.cell["notes"])

    archive, report = tmp_path / "cells.tar.gz", tmp_path / "unpacked"
    packed = harness("pack", result.directory, "-o", archive)
    assert packed.returncode == 0, packed.stderr
    assert harness("test", archive, "--report", report).returncode == 0
    (cell,) = show(report)["cells"]
    assert {(test["binary"], None): test["verdict"] for test in cell["tests"]} == SELECTED

    exported = harness("export", "presets", matrix, "--work", tmp_path / "work")
    assert exported.returncode == 0, exported.stderr
    for tool in ("cmake", "ctest"):
        command = [build_tool_path(tool), "--preset", cell["id"]]
        printed = subprocess.check_output(command, cwd=source, text=True)
    assert printed.count("Passed") == 3


def test_its_time_limit_and_its_retries_hold(tmp_path, source, matrix_file):
    result = run(tmp_path, matrix_file('preset = "timed"', source), "--confirm-budget", 0)
    assert result.verdicts == {("slow", None): "timed-out", ("second_try", None): "flaky"}
    assert "execution.scheduleRandom in the test preset timed has no effect" in result.cell["notes"]


def test_a_preset_whose_condition_is_false_does_not_apply(tmp_path, source, matrix_file):
    result = run(tmp_path, matrix_file('preset = "elsewhere"', source), "--filter", "soak")
    assert result.verdicts == {("soak", None): "failed"}


@pytest.mark.parametrize(
    "fields", [{"environment": {"MODE": None}}, {"inheritConfigureEnvironment": False}]
)
def test_a_variable_of_the_configure_preset_that_it_withholds_is_not_set(
    tmp_path, matrix_file, fields
):
    source = bare_project(tmp_path / "source", 'add_test(NAME t COMMAND sh -c [[test "$MODE"]])')
    presets = {
        "version": 4,
        "configurePresets": [{"name": "ci", "environment": {"MODE": "on"}}],
        "testPresets": [{"name": "ci", "configurePreset": "ci", **fields}],
    }
    write(source / "CMakePresets.json", json.dumps(presets))
    matrix = matrix_file('preset = "ci"', source)
    result = run(tmp_path, matrix)
    assert result.verdicts == {("t", None): "failed"}

    assert harness("export", "presets", matrix, "--work", tmp_path / "work").returncode == 0
    for tool in ("cmake", "ctest"):
        command = [build_tool_path(tool), "--preset", result.cell["id"]]
        done = subprocess.run(command, cwd=source, capture_output=True, text=True)
    assert "t (Failed)" in done.stdout
