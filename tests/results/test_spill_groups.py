"""History tells a kernel that began to spill from a new one of a like name."""

import msgspec
import pytest

from harness.model.kernels import KernelResources
from harness.results.history.spills import StoredKernel
from runs import Cell, Nights


def built(text):
    """A cell with kernels such as `g<8>:32:96`, with registers and spills. `#` is a lambda."""
    kernels = []
    for number, word in enumerate(text.split(), 1):
        name, registers, spills = word.replace("#", f"each<{{lambda#{number}}}>").split(":")
        kernels.append(KernelResources(f"void {name}()", "sm90", int(registers), int(spills)))
    return Cell("t=passed", kernels=tuple(kernels))


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ("#:8:0", "#:8:0 #:32:220", []),
        ("#:31:0", "#:30:0 #:32:220", []),
        ("#:8:0", "#:16:0 #:32:220", []),
        ("#:16:0", "#:8:0 #:32:220", [(16, 220)]),
        ("#:8:0 #:24:0", "#:10:0 #:32:220", [(24, 220)]),
        ("#:24:0", "#:32:220 #:64:500", [(24, 220)]),
        ("#:24:0 #:32:300", "#:32:8 #:32:310", [(24, 8)]),
        ("copy:24:0", "copy:24:0 copy:32:8", [(24, 8)]),
        ("g<8>:16:0", "g<40>:32:220", [(16, 220)]),
        ("g<8>:16:0", "g<8>:16:0 g<40>:32:220", []),
        ("g<8>:16:0", "other<40>:32:220", []),
        ("g<8>:16:0 g<40>:32:220", "g<8,1>:16:0 g<40,1>:32:228", []),
    ],
)
def test_a_spill_is_news_only_if_a_kernel_without_one_gave_way(tmp_path, before, now, expected):
    (night := Nights(tmp_path))(built(before))
    spills = night(built(now)).changes.new_spills
    assert [(each.registers[0], each.spill_bytes[1]) for each in spills] == expected


def test_a_record_without_the_function_still_opens():
    assert msgspec.json.decode("[7, 32, 0]", type=StoredKernel) == StoredKernel(7, 32, 0, 0)
