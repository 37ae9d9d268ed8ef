"""The rules by which PTX is read and edited, and by which a step of ptxas is varied."""

from harness.triage.experiments import ptx
from harness.triage.experiments.device_compile import PtxasStep
from harness.triage.experiments.experiment import PtxasChoice

MODULE = """\
.version 9.0
.global .u32 counter;
.extern .global .u32 theirs;
.visible .func helper() { ret; }
.entry declared(.param .u64 p);
.visible .entry first(.param .u64 p)
.maxntid 32, 1, 1
{
{ .reg .b32 t; // a comment with }
}
ret;
}
.entry second() .pragma "nounroll";
{ ret; }
"""


def step(command):
    return PtxasStep.parse(command.split())


def names(text):
    return [kernel.name for kernel in ptx.kernels_in(text)]


def test_a_kernel_ends_at_its_own_brace():
    assert names(MODULE) == ["first", "second"]
    at = [ptx.kernel_at(MODULE, line) for line in (4, 5, 6, 11, 12, 14)]
    assert at == [None, None, "first", "first", "first", "second"]
    rest = ptx.with_only(MODULE, ["second"])
    assert names(rest) == ["second"] and "maxntid" not in rest and "helper" in rest


def test_copies_for_linking_share_variables_and_split_the_kernels():
    whole = ptx.for_linking(MODULE, ["second"], is_relocatable=False)
    for line in (".weak .global .u32 counter", ".extern .global", ".func helper"):
        assert f"\n{line}" in whole
    assert "\n.weak .entry first" in whole and "\n.visible .entry second" in whole
    assert "\n.weak .func helper" in ptx.for_linking(MODULE, [], is_relocatable=True)


def test_a_step_is_read_as_nvcc_and_as_clang_write_it():
    by_nvcc = step("ptxas -arch=sm_90a --opt-level 2 -v a.ptx -o a.cubin")
    by_clang = step("/x/ptxas -O1 --gpu-name sm_80 --output-file a.o a.s")
    assert (by_nvcc.architecture, by_nvcc.level, by_nvcc.output.name) == ("90a", 2, "a.cubin")
    assert (by_clang.architecture, by_clang.level, by_clang.source.name) == ("80", 1, "a.s")
    assert by_nvcc.varied(PtxasChoice(flags=("-O0",))).flags == ("-arch=sm_90a", "-v", "-O0")
    assert by_clang.varied(PtxasChoice(flags=("-O0",))).flags == ("--gpu-name", "sm_80", "-O0")
    assert step("ptxas -arch=compute_90 a.ptx") is None
    assert step("cicc sm_90 a.ii -o a.ptx") is None
