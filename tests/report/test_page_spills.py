"""The page shows the kernels that began to spill."""

from harness.model.kernels import KernelResources
from runs import Cell, Nights


def test_a_new_spill_is_among_the_changes(page_of, tmp_path):
    night = Nights(tmp_path / "nights")
    night(Cell("t=passed", kernels=(KernelResources("sum<int>()", "sm90", 40, 0),)))
    run = night(Cell("t=passed", kernels=(KernelResources("sum<int>()", "sm90", 32, 96),)))
    page = page_of(run, "#view=changes")
    page.get_by_role("heading", name="1 kernel that began to spill").wait_for()
    text = page.inner_text("main")
    assert "sum<int>() on sm90, with commit commit1 -> commit2" in text
    assert "96 bytes spilled (32 registers)" in text
