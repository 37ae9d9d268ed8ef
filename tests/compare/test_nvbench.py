"""NVBench programs and their GPUs. Scripts stand in for nvidia-smi and for NVBench itself."""

import json
import os
import shutil
import sys

import pytest

from harness.cache import layout
from harness.compare.benchmarks.nvbench_arguments import NvbenchAxis, parse_nvbench_arguments
from support import ROOT, commit, harness, needs_linux, project, wrapper, write


@pytest.mark.parametrize(
    ("spec", "kind", "flags", "values"),
    [
        ("N=5", "int64", "", ["5"]),
        (" N [pow2] = [ 2 : 6 : 2 ] ", "int64", "pow2", ["2", "4", "6"]),
        ("N=[1:2]", "int64", "", ["1", "2"]),
        ("N=[.5:1:.25]", "float64", "", ["0.5", "0.75", "1.0"]),
        ("N[]=[a::b, c]", "string", "", ["a::b", "c"]),
        ("Other=5", "int64", "pow2", ["9"]),
    ],
)
def test_a_registered_axis_replaces_the_programs_own(spec, kind, flags, values):
    _, (choice,) = parse_nvbench_arguments(["-a", spec])
    axis = choice.narrowed(NvbenchAxis("N", kind, "pow2", ("9",)))
    assert (axis.flags, list(axis.values)) == (flags, values)


def test_options_hold_for_the_benchmark_before_them_and_those_of_a_smoke_test_are_dropped():
    words = "--mine 1 --profile -a A=1 --json x -b one -a B=2 --cold-warmup-runs 3 --timeout 1 -b 7"
    assert parse_nvbench_arguments(words.split()) == (
        ["--mine", "1"],
        [("one", ("A=1", "B=2"), ("--cold-warmup-runs", "3")), ("7", ("A=1",), ())],
    )


PROGRAM = """
#include <unistd.h>
#include <vector>
int main(int argc, char** argv) {
  std::vector<const char*> words{"%s", "-IS", "%s", "old"};
  words.insert(words.end(), argv + 1, argv + argc + 1);
  execv(words[0], const_cast<char**>(words.data()));
  return write(2, "NVBench encountered an error", 28);
}
"""


@needs_linux("CUDA's toolkit")
@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="needs a host without a GPU")
def test_states_are_compared_on_a_locked_gpu_and_are_unclear_without_one(tmp_path):
    body = """
    add_executable(timing timing.cu)
    add_test(NAME smoke COMMAND timing --profile -d 0 -b sum -a "N[pow2]=[3:4]" -b kinds)
    """
    source = project(tmp_path / "source", body, languages="CUDA")
    text = PROGRAM % (sys.executable, ROOT / "tests/simulated_nvbench.py")
    write(source / "timing.cu", text)
    commit(source)
    write(source / "timing.cu", text.replace('"old"', '"new"'))

    def compare(**env):
        flags = ["--source", source, "--compiler", "gcc", "--backend", "cuda-sm90", "--json"]
        places = ["--work", tmp_path / "work", "--report", tmp_path / "run"]
        done = harness("compare", "--base", "HEAD", *flags, *places, **env)
        (pair,) = json.loads(done.stdout)["pairs"]
        return pair, {row["name"]: row["verdict"] for row in pair["benchmarks"]}

    pair, verdicts = compare()
    assert verdicts == {"timing": "unclear"}
    assert "it needs 1 GPU" in pair["benchmarks"][0]["reason"]
    assert pair["errors"] == []

    wrapper(tmp_path / "bin/nvidia-smi", sys.executable, "-S", str(ROOT / "tests/simulated_gpu.py"))
    uuid = f"GPU-{os.getpid()}"
    pair, verdicts = compare(
        PATH=f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        SCRIPTS=tmp_path,
        SIMULATED_UUID=uuid,
        GPU_LOCK=layout.gpu_lock(uuid),
    )
    assert verdicts == {
        "sum/T=I32/N=2^3": "same",
        "sum/T=I32/N=2^4": "same",
        "sum/T=pair<int, int>/N=2^3": "same",
        "sum/T=pair<int, int>/N=2^4": "slower",
        "kinds/Kind=a::b": "slower",
        "kinds/Kind=skips": "unclear",
        "kinds/Kind=throws": "unclear",
    }
    assert [error.split()[0] for error in pair["errors"]] == ["kinds/Kind=throws"]
