"""What is read from a cubin agrees with ptxas, and a damaged file is never taken for a good one."""

import random
import re
import shutil
import subprocess

import pytest

from harness.kernels import spills
from harness.kernels.cubin import Cubin
from harness.kernels.errors import UnreadableCode
from harness.kernels.fatbin import ImageKind, has_machine_code, read_device_file
from kernel_edits import keeping_alive, ptx
from support import write

pytestmark = pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas on PATH")

ARRAY = """.local .align 4 .b8 array[256];
    mov.u64 %d1, array; cvt.u64.u32 %d2, %r0; mad.lo.u64 %d3, %d2, 4, %d1;
    st.local.u32 [%d3], %r0; ld.global.u64 %d4, [%d0]; add.u64 %d4, %d4, %d1;
    ld.local.u32 %r0, [%d4];
"""
BODIES = {
    "plain": "",
    "array": ARRAY,
    "spills": keeping_alive(60),
    "both": ARRAY + keeping_alive(60),
}


def assemble(directory, body, target="sm_90"):
    """Return the cubin, and the registers and spill stores that ptxas prints."""
    source = write(directory / "k.ptx", ptx(body, registers=".maxnreg 32"))
    command = ["ptxas", "-v", f"-arch={target}", source, "-o", directory / "k.cubin"]
    said = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    numbers = (re.search(rf"(\d+) {words}", said)[1] for words in ("regis", "bytes spill stores"))
    return (directory / "k.cubin").read_bytes(), *map(int, numbers)


@pytest.mark.parametrize("target", ["sm_90", "sm_90a"])
@pytest.mark.parametrize("name", BODIES)
def test_registers_and_spills_are_those_that_ptxas_prints(tmp_path, name, target):
    content, registers, spilled = assemble(tmp_path, BODIES[name], target)
    assert bool(spilled) is (name in ("spills", "both"))
    cubin = Cubin(content)
    assert cubin.architecture == target.replace("_", "")
    assert cubin.kernels() == [("k", registers, spilled, 0)]


@pytest.mark.parametrize("name", BODIES)
def test_spills_without_the_marks_of_ptxas_are_exact_or_unknown(tmp_path, name):
    content, _, spilled = assemble(tmp_path, BODIES[name])
    code = (cubin := Cubin(content)).code_of(cubin.functions["k"].section)
    assert spills.infer_spill_bytes(code, 90) == (None if name == "both" else spilled)


@pytest.mark.skipif(not shutil.which("ar"), reason="needs ar on PATH")
def test_the_members_of_an_archive_are_read(tmp_path):
    content, *_ = assemble(tmp_path, "")
    write(tmp_path / "odd.txt", "odd")
    subprocess.run(["ar", "rc", "k.a", "odd.txt", "k.cubin"], cwd=tmp_path, check=True)
    assert [image.content for image in read_device_file(tmp_path / "k.a").images] == [content]
    assert has_machine_code(tmp_path / "k.cubin")
    assert not has_machine_code(tmp_path / "odd.txt")


def test_damage_raises_only_the_error_for_it(tmp_path):
    source = write(tmp_path / "k.ptx", ptx(BODIES["both"], registers=".maxnreg 32"))
    command = ["nvcc", "-arch=sm_90", "-fatbin", source, "-o", file := tmp_path / "k.fatbin"]
    subprocess.run(command, check=True)
    (image,) = read_device_file(file).images
    assert (image.kind, image.architecture) == (ImageKind.CUBIN, "sm90")
    whole, chance = file.read_bytes(), random.Random(1)
    for length in (0, 3, 40, len(whole) // 2, len(whole) - 1):
        file.write_bytes(whole[:length])
        with pytest.raises(UnreadableCode):
            read_device_file(file)
    refused = 0
    for _ in range(1000):
        damaged = bytearray(whole)
        for _ in range(20):
            damaged[chance.randrange(len(whole))] = chance.randrange(256)
        file.write_bytes(damaged)
        try:
            for each in read_device_file(file).images:
                Cubin(each.content).kernels()
        except UnreadableCode:
            refused += 1
    assert refused > 100
