"""The table of CUDA components, and how a project's use of them is inferred. No compiler runs."""

import os
import re

import pytest

from harness.backends.cuda import CUDA_COMPONENTS
from harness.cmake import cmake_root_dir, scan_cmake_project
from harness.cmake.analysis.includes import outside_headers
from harness.toolchains import TABLES
from harness.toolchains.backends.cuda import component_use
from harness.toolchains.backends.cuda.component_table import COMPONENTS, packages_of
from harness.toolchains.backends.cuda.components import absence_pattern
from support import needs_linux, needs_posix, planned, project, write


def targets_of_cmake():
    """Return the names that FindCUDAToolkit documents, adds by itself, or adds in a loop."""
    text = (cmake_root_dir() / "Modules/FindCUDAToolkit.cmake").read_text("utf-8")
    adds = r"_CUDAToolkit_find_and_add_import_lib\(\s*"
    names = {*re.findall(r"``CUDA::(\w+)``", text), *re.findall(rf"{adds}(\w+)", text)}
    names.update(re.findall(r"add_(?:library|executable)\(CUDA::(\w+)", text))
    for values, body in re.findall(r"foreach ?\(cuda_lib (.*?)\)(.*?)endforeach", text, re.DOTALL):
        ends = re.findall(rf"{adds}\$\{{cuda_lib\}}(\w*)", body)
        names.update(value + end for value in values.split() for end in ends)
    return names


def test_the_table_has_each_of_cmakes_targets_once():
    ours = [target for each in COMPONENTS.values() for target in each.targets]
    ours += " ".join(TABLES["cuda_other_targets"].values()).split()
    # cuSOLVER's package has one library for which CMake has no target.
    assert sorted(ours) == sorted(targets_of_cmake() | {"cusolverMg"})


def test_a_matrix_can_name_every_component():
    assert tuple(COMPONENTS) == CUDA_COMPONENTS
    assert {name for each in COMPONENTS.values() for name in each.needs} <= COMPONENTS.keys()


@pytest.mark.parametrize(
    ("names", "version", "packages"),
    [
        ("cusolver", "12.9", "libcublas-dev libcusolver-dev libcusparse-dev"),
        ("curand_static", "12.8", "libcurand-dev libcurand-static"),
        ("curand_static", "13", "cuda-culibos-static libcurand-dev libcurand-static"),
        ("nvtx nvtoolsext", "12.8.93", "cuda-nvtx-dev"),
        ("nvtoolsext", "12.9", ""),
        ("nvfatbin nvptxcompiler", "12.2", ""),
    ],
)
def test_packages_depend_on_the_release(names, version, packages):
    assert packages_of(names.split(), version) == packages.split()


@pytest.mark.parametrize(
    ("text", "components"),
    [
        ("target_link_libraries(a CUDA::cuda_driver CUDA::cudart)", "driver"),
        ("target_link_libraries(a CUDA::cublasLt_static CUDA::nppig)", "cublas_static npp"),
        ("target_link_libraries(a $<LINK_ONLY:CUDA::cuFile>)", "cufile"),
        ("foreach(l cufft curand)\ntarget_link_libraries(a CUDA::${l})", "cufft curand"),
        ("target_link_libraries(a CUDA::cufft${end})", "cufft"),
        ("set(end _static)\ntarget_link_libraries(a CUDA::cufft${end})", "cufft cufft_static"),
        ("target_link_libraries(a ${CUDA_CUDA_LIBRARY} ${CUDA_CUFFT_LIBRARIES})", "driver cufft"),
        ("cuda_add_cublas_to_target(a)", "cublas"),
        ("target_link_libraries(a PRIVATE cuda nvidia-ml)", "driver nvml"),
        ("set(MY_LIBS cusparse;m)", "cusparse"),
        ("find_library(DRIVER NAMES cuda)", "driver"),
        ("add_link_options(-lcupti ${root}/libnvjpeg.so)", "cupti nvjpeg"),
        ("project(a CUDA)\nset(BACKEND cuda)\nadd_subdirectory(cublas)", ""),
        ("add_library(cuda k.cu)\ntarget_link_libraries(a cuda)", ""),
    ],
)
def test_what_cmake_files_link(text, components):
    assert component_use.linked(text) == set(components.split())


def test_only_a_library_without_a_target_is_left_to_the_linker():
    assert component_use.links_by_name("target_link_libraries(a cudart)")
    assert component_use.links_by_name("target_link_libraries(a -lcublas)")
    assert not component_use.links_by_name("target_link_libraries(a CUDA::cublas cuda)")


def test_headers_name_their_components():
    headers = ["nvFatbin.h", "nv_decode.h", "nvtx3/nvtx3.hpp", "curand_kernel.h", "cuda.h", "map"]
    assert component_use.included(headers) == {"nvfatbin", "cufilt", "nvtx", "curand"}


def test_includes_are_followed_from_the_projects_own_code(tmp_path):
    files = {
        "p/src/a.cu": '#include <own.h>\n  # include "beside.h"\n// #include <comment.h>\n'
        "#include <lib/used.h>\n#include <dep/top.h>\n#include <bundled.h>\n",
        "p/src/beside.h": "#include <wrapped.h>\n",
        "p/src/wrap/wrapped.h": "#include <wrapped.h>\n",
        "p/third_party/lib/include/lib/used.h": "#include <by_vendored.h>\n",
        "p/third_party/lib/include/bundled.h": "",
        "p/third_party/lib/example.cu": "#include <example.h>\n",
        "p/out/CMakeCache.txt": "",
        "p/out/made.cpp": "#include <built.h>\n",
        "p/.hidden/a.cpp": "#include <hidden.h>\n",
        "p/README.md": "#include <documented.h>\n",
        "dep/include/dep/top.h": "#include <dep/top.h>\n#include <by_dependency.h>\n",
        "dep/include/dep/other.h": "#include <unreached.h>\n",
    }
    for name, text in files.items():
        write(tmp_path / name, text)
    scan = scan_cmake_project(project(tmp_path / "p", ""))
    found = outside_headers(scan, [tmp_path / "dep/include"])
    assert found == {"own.h", "wrapped.h", "by_vendored.h", "by_dependency.h"}


@needs_posix("named pipes")
def test_odd_files_do_not_stop_the_search_for_includes(tmp_path):
    source = project(tmp_path / "p", "")
    os.mkfifo(source / "pipe.h")
    (source / "dangling.h").symlink_to("nowhere")
    (source / "loop").symlink_to(".")
    (source / "binary.c").write_bytes(b"\xff\0\n#include <a.h>\n#include <b\0.h>\n")
    assert outside_headers(scan_cmake_project(source), [tmp_path]) == {"a.h"}


@pytest.mark.parametrize(
    ("key", "notes"),
    [
        ("", ['inferred cuda_components = ["driver", "nvfatbin"]']),
        ("cuda_components = []", []),
    ],
)
@needs_linux("a CUDA toolkit from conda-forge")
def test_the_plan_says_what_was_inferred(tmp_path, matrix_file, key, notes):
    body = "link_libraries(CUDA::cuda_driver CUDA::nvrtc)"
    source = project(tmp_path / "p", body, main="#include <nvFatbin.h>\n")
    (cell,) = planned(matrix_file(key, source), "--backend", "sm90").values()
    assert [note.partition(":")[0] for note in cell["notes"]] == notes


@pytest.mark.parametrize(
    ("name", "error", "is_absent"),
    [
        ("driver", 'Target "a" links to: CUDA::cuda_driver but the target was not found.', True),
        ("driver", "/usr/bin/ld: cannot find -lcuda: No such file or directory", True),
        ("driver", "/usr/bin/ld: cannot find -lcudart", False),
        ("driver", "fatal error: cuda/mine.h: No such file or directory", False),
        ("driver", "Could NOT find CUDA (missing: CUDA_CUDART_LIBRARY)", False),
        ("nvtx", "a.cu:1:10: fatal error: nvtx3/nvtx3.hpp: No such file or directory", True),
        ("cufilt", "a.cpp:1:10: fatal error: 'nv_decode.h' file not found", True),
        ("cublas", "Could not find BLAS_LIB using the following names: cublas", True),
        ("cublas", "they are set to NOTFOUND. Please set them: CUDA_cublas_LIBRARY", True),
        ("cublas", "a.cu(3): error: identifier cublasCreat is undefined", False),
        ("cublas", "src/cublas.cpp:1:10: fatal error: mine.h: No such file or directory", False),
        ("cublas", "cublas/a.cpp:1:10: fatal error: my_cublas.h: No such file or directory", False),
    ],
)
def test_only_an_error_about_a_missing_component_is_put_down_to_the_host(name, error, is_absent):
    assert bool(re.search(absence_pattern(COMPONENTS[name]), error)) is is_absent
