"""ROCm and its compilers are real. rocminfo is a stand-in, and no kernel is launched."""

import os
import re
import subprocess

import pytest

from harness.toolchains.backends.hip import rocm
from harness.toolchains.backends.hip.devices import selecting, visible
from support import FIXTURES, ROOT, planned, project, run, script, wrapper, write

needs_rocm = pytest.mark.skipif(
    not any(rocm.installed()), reason="needs ROCm, such as Debian's hipcc and libamdhip64-dev"
)
RULES = """
[axes]
compiler = "gcc"
std = 17
backend = "hip-gfx90a"
[[tests]]
when = { binary = "agree" }
gpus = 0
"""
ON = ("-D", "WITH_AMD=ON")
AGENT = """\
*******
Agent {number:<19}
*******
  Name:                    {name:<35}
  Uuid:                    {uuid:<35}
  Marketing Name:          {title:<35}
  Device Type:             {type:<35}
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--{name}:sramecc+:xnack-
"""
EPYC = {"name": "AMD EPYC 7763", "uuid": "CPU-XX", "title": "AMD EPYC 7763", "type": "CPU"}
RADEON = {"name": "gfx1100", "uuid": "GPU-XX", "title": "Radeon RX 7900 XTX", "type": "GPU"}
MI210 = {"name": "gfx90a", "uuid": "GPU-12ab", "title": "AMD Instinct MI210", "type": "GPU"}
NAMELESS = {"name": "gfx90a", "uuid": "GPU-34cd", "title": "", "type": "GPU"}


def with_rocminfo(directory, *agents):
    """A PATH. The real program, too, would hide what ROCR_VISIBLE_DEVICES leaves out."""
    text = "\x1b[37mROCk module version 6.10.5 is loaded\x1b[0m\n==========\nHSA Agents\n"
    text += "".join(AGENT.format(number=n, **agent) for n, agent in enumerate(agents, 1))
    listing = write(directory / "agents", text + "*** Done ***\n")
    script(directory / "bin/rocminfo", f'[ -z "$ROCR_VISIBLE_DEVICES" ] && cat {listing}\n')
    return f"{directory / 'bin'}:{os.environ['PATH']}"


def code_objects(binary):
    found = re.findall(rb"hipv?\d*-amdgcn-amd-amdhsa--(gfx[0-9a-f]+)", binary.read_bytes())
    return {name.decode() for name in found}


@pytest.mark.parametrize(
    ("env", "uuids"),
    [
        ({}, ["amdgpu-0", "GPU-12ab", "GPU-34cd"]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-34CD,0"}, ["GPU-34cd", "amdgpu-0"]),
        ({"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, ["GPU-34cd"]),
        ({"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "2"}, ["GPU-12ab"]),
        ({"CUDA_VISIBLE_DEVICES": "2,7,1"}, ["GPU-34cd"]),
        ({"HIP_VISIBLE_DEVICES": "-1"}, []),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
    ],
)
def test_the_variables_choose_among_the_gpus(tmp_path, env, uuids):
    env = {**env, "PATH": with_rocminfo(tmp_path, EPYC, RADEON, MI210, NAMELESS)}
    devices = visible(env)
    assert [device.uuid for device in devices] == uuids
    # What a process is given shows it just its own, whatever it inherits.
    for seat in (uuids[-1:], uuids[::-1], []):
        assert [d.uuid for d in visible(env | selecting(seat))] == seat


def test_gpus_without_a_name_or_a_uuid_of_their_own(tmp_path):
    devices = visible({"PATH": with_rocminfo(tmp_path, NAMELESS, NAMELESS)})
    assert [(d.name, d.uuid) for d in devices] == [("AMD gfx90a", f"amdgpu-{n}") for n in (0, 1)]


@needs_rocm
def test_a_hip_cell_passes_only_with_a_suitable_device(tmp_path, matrix_file):
    matrix = matrix_file(RULES, FIXTURES / "offload")
    expected = {"CHECKED": "ROCR_VISIBLE_DEVICES", "EXPECTED": "GPU-12ab"}

    result = run(tmp_path, matrix, *ON, PATH=with_rocminfo(tmp_path, EPYC, RADEON), **expected)
    assert result.cell["status"] == "built", result.output
    assert result.verdicts == {("agree", None): "passed", ("show", None): "not-run"}
    assert "Radeon RX 7900 XTX (gfx1100) cannot run hip-gfx90a" in result.cell["reason"]
    toolchain = result.cell["toolchain"]
    assert (toolchain["compiler"], toolchain["sdk"]) == ("gcc", rocm.chosen().version)
    assert "clang++" in toolchain["device_compiler"]

    result = run(tmp_path, matrix, *ON, PATH=with_rocminfo(tmp_path, RADEON, MI210), **expected)
    assert result.cell["status"] == "passed", result.output
    assert [(d["name"], d["driver"]) for d in result.cell["devices"]] == [
        ("AMD Instinct MI210", "6.10.5")
    ]

    cell = run(tmp_path, matrix, *ON, "-D", "CMAKE_HIP_ARCHITECTURES=gfx908").cell
    assert cell["status"] == "mismatch"
    assert "architecture gfx908, not architecture gfx90a" in cell["reason"]


@needs_rocm
def test_the_wrong_setting_of_the_projects_switch_is_a_mismatch(tmp_path, matrix_file):
    matrix = matrix_file(RULES, FIXTURES / "offload")
    cell = run(tmp_path, matrix).cell
    assert cell["status"] == "mismatch"
    assert '{ backend = "hip-*" } and defines = { WITH_AMD = true }' in cell["reason"]

    cell = run(tmp_path, matrix, *ON, "--backend", "cpu").cell
    assert cell["status"] == "mismatch"
    assert '{ backend = "cpu" } and defines = { WITH_AMD = false }' in cell["reason"]


@needs_rocm
def test_the_plan_says_what_no_compiler_can_do(tmp_path, matrix_file, gcc):
    matrix = matrix_file(RULES, FIXTURES / "offload")
    (cell,) = planned(matrix, "--backend", "hip-gfx90a+gfx999").values()
    assert cell["status"] == "unavailable"
    assert "does not know gfx999" in cell["reason"]

    (cell,) = planned(matrix, HIPCXX=gcc["cxx"]).values()
    assert cell["status"] == "unavailable"
    assert f"HIPCXX names {gcc['cxx']}, which cannot build for gfx90a" in cell["reason"]


@needs_rocm
def test_a_project_that_compiles_hip_as_cxx_needs_a_clang_that_can(tmp_path, matrix_file):
    (cell,) = planned(matrix_file(RULES, FIXTURES / "offload")).values()
    clang = cell["toolchain"]["device_compiler"]
    source = project(
        tmp_path / "source",
        """
        find_package(hip REQUIRED)
        add_executable(k k.cpp)
        target_link_libraries(k hip::device)
        add_test(NAME k COMMAND k)
        """,
        k="#include <hip/hip_runtime.h>\n__global__ void k() {}\nint main() {}\n",
    )
    axes = ["--compiler", "gcc", "--compiler", clang, "--backend", "hip-gfx90a"]
    result = run(tmp_path, "--source", source, *axes, HIP_VISIBLE_DEVICES="-1")
    assert [cell["status"] for cell in result.cells.values()] == ["excluded", "built"], (
        result.output
    )
    assert [code_objects(each) for each in (tmp_path / "work").rglob("k")] == [{"gfx90a"}]


@needs_rocm
def test_rocm_in_amds_layout_is_found_through_rocm_path(tmp_path, matrix_file):
    matrix, real = matrix_file(RULES, FIXTURES / "offload"), rocm.chosen()
    home = tmp_path / "rocm-9.8"
    (cell,) = planned(matrix, ROCM_PATH=home).values()
    assert cell["status"] == "unavailable"
    assert f"ROCM_PATH is {home}, which has no include/hip/hip_version.h" in cell["reason"]

    (cell,) = planned(matrix).values()
    clang = wrapper(home / "llvm/bin/clang++", cell["toolchain"]["device_compiler"])
    (home / "include").symlink_to(real.root / "include")
    if real.device_libraries:
        (home / "amdgcn").symlink_to(real.device_libraries.parent)
    (cell,) = planned(matrix, ROCM_PATH=home).values()
    assert (cell["status"], cell["toolchain"]["device_compiler"]) == ("ready", str(clang))


@pytest.mark.slow
@needs_rocm
@pytest.mark.parametrize(
    "axes",
    [
        ["gcc11", "--std", 17, "--backend", "hip-gfx942"],
        ["gcc14", "--std", 20, "--axis", "sanitizer=address"],
        ["clang19", "--std", 23, "--axis", "stdlib=libc++"],
        ["clang19", "--std", 17, "--axis", "sanitizer=address"],
        ["icx"],
    ],
    ids=["gcc11", "gcc14-address", "clang19-libc++", "clang19-address", "icx"],
)
def test_hip_has_the_cells_standard_and_library(tmp_path, matrix_file, axes):
    result = run(tmp_path, matrix_file(RULES, FIXTURES / "offload"), *ON, "--compiler", *axes)
    assert result.verdicts.get(("agree", None)) == "passed", result.output
    if "sanitizer=address" in axes:
        (binary,) = (tmp_path / "work").rglob("agree")
        assert b"heap-buffer-overflow" in subprocess.run([binary, "x"], capture_output=True).stderr


@pytest.mark.slow
@needs_rocm
@pytest.mark.parametrize("targets", ["gfx90a", "gfx942", "gfx90a+gfx942"])
def test_the_fuser_is_built_for_exactly_these_architectures(tmp_path, targets):
    axes = ["--compiler", "gcc", "--std", 20, "--backend", f"hip-{targets}"]
    result = run(tmp_path, ROOT / "matrices/default.toml", *axes, HIP_VISIBLE_DEVICES="-1")
    assert (result.code, result.cell["status"]) == (0, "built"), result.output
    outcomes = {
        (t["binary"] == "test_hip", t["verdict"], t["cause"]) for t in result.tests.values()
    }
    assert outcomes == {(True, "not-run", "no-device"), (False, "passed", None)}
    (binary,) = (tmp_path / "work").rglob("test_hip")
    assert code_objects(binary) == set(targets.split("+"))
