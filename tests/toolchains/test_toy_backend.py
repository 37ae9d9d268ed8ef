"""A backend of one file and one registration is named, planned, audited, built and tested."""

import pytest

import harness
from harness.backends import BACKENDS
from support import project
from toy_backend import Toy

CMAKE = """
option(WITH_TOY "" OFF)
add_executable(kernel kernel.cpp)
if(WITH_TOY)
  target_compile_options(kernel PRIVATE ${TOY_FLAGS})
endif()
add_test(NAME kernel COMMAND kernel)
"""
KERNEL = """
#include <stdlib.h>
#include <string.h>
int main() { return TOY_CHIP != 2 || strcmp(getenv("TOY_DEVICE"), "toy-0"); }
"""
WHEN, DEFINES = 'when = { backend = "toy-*" }', "defines = { WITH_TOY = true }"


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(BACKENDS, "toy", Toy())


@pytest.fixture
def run(matrix_file, tmp_path):
    def run(text):
        file = matrix_file(text, project(tmp_path / "source", CMAKE, kernel=KERNEL))
        plan = harness.plan(harness.load_matrix(file), offline=True)
        return harness.run(plan, report=tmp_path / "run", work=tmp_path / "work")

    return run


def test_it_is_spelt_suggested_and_narrowed_as_other_backends_are(load):
    matrix = load('architectures = "chip2 9.0"\n[axes]\nbackend = ["CHIP 3 + chip_2", "toy-chip3"]')
    both, unsupported = harness.plan(matrix, offline=True).cells
    assert (both.id, both.status) == ("host-cxxdefault-toy-chip2+chip3", "ready")
    assert "the cell is built as toy-chip2, since the project supports chip2" in both.notes
    assert unsupported.status == "excluded"
    assert harness.match_architectures("chip2 9.0", "chip2 chip3 9.0") == ["9.0", "chip2"]
    with pytest.raises(harness.HarnessError, match="Did you mean 'toy-chip2'"):
        load('[axes]\nbackend = "toy-chop2"')


def test_its_cell_is_built_and_tested_on_its_device(run):
    result = run(f'[axes]\nbackend = "toy-chip2"\n[[override]]\n{WHEN}\n{DEFINES}')
    (cell,) = result.cells
    assert (result.exit_code, cell.status, cell.toolchain.sdk) == (0, "passed", "1.0"), cell.reason
    assert [(test.binary, test.verdict) for test in cell.tests] == [("kernel", "passed")]


def test_the_audit_is_red_when_the_project_ignores_it(run):
    result = run('[axes]\nbackend = "toy-chip2"')
    (cell,) = result.cells
    assert (result.exit_code, cell.status) == (1, "mismatch")
    assert "no Toy source" in cell.reason
    assert f"{WHEN} and {DEFINES}" in cell.reason
