"""With no matrix file and no --backend, a project that compiles CUDA gets a CUDA cell."""

import pytest

from harness.commands import default_backend
from support import harness, needs_posix, python_script, write

KERNEL = "add_library(k k.cu)"
SWITCHED = f"if(GPU)\nenable_language(CUDA)\n{KERNEL}\nendif()"
CHOSEN = """
    set(API cuda CACHE STRING "")
    if(API STREQUAL "cuda")
      enable_language(CUDA)
      set_source_files_properties(k.cpp PROPERTIES LANGUAGE CUDA)
    endif()
"""


def project(tmp_path, body):
    return write(tmp_path / "p/CMakeLists.txt", f"project(p CXX)\n{body}").parent


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.mark.parametrize(
    ("body", "defines", "expected"),
    [
        (f"enable_language(CUDA)\n{KERNEL}", {}, "cuda-sm90"),
        ("enable_language(CUDA)\nadd_library(host host.cpp)", {}, None),
        (f'option(GPU "" ON)\n{SWITCHED}', {}, "cuda-sm90"),
        (f'option(GPU "" ON)\n{SWITCHED}', {"GPU": "off"}, None),
        (f'option(GPU "")\n{SWITCHED}', {}, None),
        (f'option(GPU "")\n{SWITCHED}', {"GPU:BOOL": "1"}, "cuda-sm90"),
        (f"check_language(CUDA)\n{SWITCHED.replace('GPU', 'CMAKE_CUDA_COMPILER')}", {}, None),
        (CHOSEN, {}, "cuda-sm90"),
        (CHOSEN, {"API": "hip"}, None),
    ],
)
def test_the_backend_is_the_one_that_the_project_compiles_for(tmp_path, body, defines, expected):
    assert default_backend(project(tmp_path, body), defines) == expected


@needs_posix("a script as nvidia-smi")
def test_the_architecture_is_that_of_the_hosts_gpu(tmp_path, monkeypatch):
    python_script(tmp_path / "nvidia-smi", "print('0, GPU-aaaa, NVIDIA A100, 8.0, 570.1')")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert default_backend(project(tmp_path, f"enable_language(CUDA)\n{KERNEL}"), {}) == "cuda-sm80"


def test_a_command_says_what_it_chose_and_a_flag_or_a_file_wins(tmp_path):
    source = project(tmp_path, f"enable_language(CUDA)\n{KERNEL}")
    chosen = harness("plan", "--offline", "--source", source)
    assert "host-cxxdefault-cuda-sm90" in chosen.stdout
    assert "--backend cuda-sm90" in chosen.stderr
    for more in (["--backend", "cpu"], [write(tmp_path / "m.toml", "format = 1")]):
        given = harness("plan", "--offline", "--source", source, *more)
        assert (given.stdout.split()[0], given.stderr) == ("host-cxxdefault-cpu", "")
