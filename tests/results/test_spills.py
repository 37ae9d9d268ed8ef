"""History reports a kernel that began to spill, beside the toolchain or commit that changed."""

from pathlib import Path

import pytest

from harness.merge.run import merge_runs
from harness.model.kernels import KernelResources
from harness.pipeline.options import ReportOptions
from harness.report.markdown import as_markdown
from harness.report.terminal.changes import change_summary
from harness.results.history.compare import compare_runs
from runs import Cell, Nights
from support import harness


@pytest.fixture
def night(tmp_path):
    return Nights(tmp_path)


def built(text, cuda="12.9"):
    """A cell with kernels such as `a=0 b=96 c=?`, each with the bytes that it spills."""
    pairs = (word.split("=") for word in text.split())
    kernels = tuple(
        KernelResources(name, "sm90", 40 if n == "0" else 32, None if n == "?" else int(n))
        for name, n in pairs
    )
    return Cell("t=passed", cuda=cuda, kernels=kernels)


def spilling(run):
    return [(each.kernel, each.spill_bytes[1]) for each in run.changes.new_spills]


def test_only_a_kernel_that_had_no_spill_begins_to_spill_and_only_once(night):
    assert spilling(night(built("a=0 b=8 c=? d=0 e=16 twin=0 twin=24"))) == []
    later = built("a=96 b=16 c=8 d=0 e=0 new=8 twin=4 twin=24")
    assert spilling(night(later)) == [("a", 96), ("twin", 4)]
    assert spilling(night(later)) == []


def test_a_lambda_that_only_changes_its_number_is_no_news(night):
    night(built("k<{lambda#1}>=0 k<{lambda#2}>=8"))
    assert spilling(night(built("k<{lambda#1}>=8 k<{lambda#2}>=0"))) == []


def test_the_cause_is_counted_from_the_last_run_that_had_kernels(night):
    night(built("a=0"))
    night(Cell(status="build-failed", reason="no", cuda="13.0"))
    night("t=passed")
    (spill,) = night(built("a=96", cuda="13.0")).changes.new_spills
    assert (spill.commits, spill.toolchains) == (("commit1", "commit4"), {"CUDA": ("12.9", "13.0")})
    assert spill.message == "a on sm90, with CUDA 12.9 -> 13.0 and commit commit1 -> commit4"


def test_every_report_has_the_spill(night):
    old, new = night(built("sum(int)=0"), commit="c"), night(built("sum(int)=96", "13"), commit="c")
    subject = "sum(int) on sm90, with CUDA 12.9 -> 13"
    line = f"{subject}: no spill (40 registers) -> 96 bytes spilled (32 registers)"
    assert line in "\n".join(text.plain for text in change_summary(new))
    assert subject.replace(">", "&gt;") in as_markdown(new, 10**6)
    assert compare_runs(old, new).new_spills == new.changes.new_spills
    assert line in " ".join(harness("diff", old.folder, new.folder).stdout.split())


def test_a_merge_keeps_the_kernels_of_the_run_that_built_the_cell(night, tmp_path):
    night(built("a=0"))
    parts = Nights(tmp_path / "parts")
    build = parts(built("a=96"), day=2, commit="c", build_only=True)
    test = parts(Cell("t=passed", cuda="12.9"), day=3, commit="c")
    reporting = ReportOptions(directory=tmp_path / "merged", history=night.history)
    merged = merge_runs([Path(test.folder), Path(build.folder)], reporting)
    assert spilling(merged) == [("a", 96)]
