"""The rules for the Visual Studio generators. No test runs MSBuild."""

from pathlib import Path

import pytest

from harness.cmake.cell_dir import CellDirectory, build_tool_path
from harness.cmake.configure.invoke import cmake_command
from harness.cmake.diagnostics.first_error import BuildErrorParser
from harness.cmake.introspect import fileapi, visual_studio
from harness.cmake.msbuild.run import MSBuildOutputReader, msbuild_arguments
from harness.toolchains import FAMILIES, CellExcluded, CellUnavailable, Compiler
from harness.toolchains.build_tools import CMakeRelease
from harness.toolchains.resolve.visual_studio_generator import visual_studio_generator
from quick import bare_project, quick_project
from support import capture, needs_posix, planned, write

ROOT = "C:/Program Files/Microsoft Visual Studio/2022/BuildTools"
CL = f"{ROOT}/VC/Tools/MSVC/14.44.35207/bin/Hostx64/x64/cl.exe"


def generator_for(path=CL, family="msvc", asked="Visual Studio", cmake="4.1.0", **given):
    compiler = Compiler(family=FAMILIES[family], version="19.44", system="Windows", cxx=Path(path))
    given = {"VisualStudioVersion": "17.0", **given}
    return visual_studio_generator(asked, compiler, CMakeRelease(cmake), given)


@pytest.mark.parametrize(
    ("family", "path", "platform", "toolset"),
    [
        ("msvc", CL, "x64", "v143,version=14.44.35207,host=x64"),
        (
            "msvc",
            f"{ROOT}/VC/Tools/MSVC/14.29.30133/bin/HostX64/x86/cl.exe",
            "Win32",
            "v142,version=14.29.30133,host=x64",
        ),
        ("clang-cl", f"{ROOT}/VC/Tools/Llvm/x64/bin/clang-cl.exe", "x64", "ClangCL,host=x64"),
    ],
)
def test_cmake_is_told_the_toolset_of_the_cells_compiler(tmp_path, family, path, platform, toolset):
    tree = CellDirectory(home=tmp_path, source=tmp_path)
    words = cmake_command(tree, generator_for(path, family), {"CMAKE_BUILD_TYPE": "Debug"})
    assert words[5:11] == ["-G", "Visual Studio 17 2022", "-A", platform, "-T", toolset]
    assert {f"-DCMAKE_GENERATOR_INSTANCE={ROOT}", "-DCMAKE_CONFIGURATION_TYPES=Debug"} < {*words}


@pytest.mark.parametrize(
    ("changes", "rejection", "reason"),
    [
        ({"asked": "Visual Studio 16 2019"}, CellUnavailable, "belongs to Visual Studio 17 2022"),
        ({"cmake": "3.20.5"}, CellExcluded, "needs CMake 3.21"),
        ({"path": "C:/LLVM/bin/clang-cl.exe"}, CellUnavailable, "not part of a Visual Studio"),
        ({"VisualStudioVersion": "14.0"}, CellUnavailable, "no generator is known"),
        ({"CMAKE_CUDA_COMPILER": "C:/cuda/bin/nvcc.exe"}, CellUnavailable, "integration"),
    ],
)
def test_a_cell_that_msbuild_would_build_otherwise_is_rejected(changes, rejection, reason):
    with pytest.raises(rejection, match=reason):
        generator_for(**changes)


@needs_posix("gcc")
def test_gcc_is_excluded(tmp_path):
    bare_project(tmp_path / "p", "")
    text = 'format = 1\nproject = { source = "p", generator = "Visual Studio" }'
    (cell,) = planned(write(tmp_path / "m.toml", text), "--compiler", "gcc").values()
    assert cell["status"] == "excluded"
    assert cell["reason"] == "Visual Studio builds with msvc or clang-cl, not gcc"


def test_projects_and_their_compilers_share_one_limit():
    words = msbuild_arguments(["all", "check"], "Debug", 3)
    assert words[:6] == ["--config", "Debug", "--target", "ALL_BUILD", "check", "--"]
    assert {"/m:3", "/p:MultiProcMaxCount=3", "/p:EnforceProcessCountAcrossBuilds=true"} < {*words}


def test_an_error_fails_its_project_and_a_warning_does_not():
    errors = BuildErrorParser()
    reader = MSBuildOutputReader(errors.feed)
    reader.feed(r"C:\s\b.cpp(1,5): warning C4101: 'x': unreferenced [C:\b\other.vcxproj]")
    reader.feed(r"  2>C:\s\a.cpp(3,9): error C2065: 'y': undeclared identifier [C:\b\core.vcxproj]")
    reader.close()
    assert errors.failed == ["core.vcxproj"]
    assert errors.first == r"C:\s\a.cpp(3,9): error C2065: 'y': undeclared identifier"


@needs_posix("gcc's flags")
def test_the_steps_come_from_the_file_api_of_the_cells_config(tmp_path):
    """Ninja Multi-Config is a generator with several configs that every system has."""
    body = "add_library(core a.cpp)\nadd_executable(t a.cpp)\ntarget_link_libraries(t core)"
    tree = CellDirectory(home=tmp_path, source=quick_project(tmp_path / "p", body, a=""))
    fileapi.request_code_model(tree)
    flags = ["-GNinja Multi-Config", "-DCMAKE_BUILD_TYPE=RelWithDebInfo"]
    done = capture([build_tool_path("cmake"), tree.source, *flags], cwd=tree.build, env=tree.env)
    assert done.returncode == 0, done.stderr
    edges = {edge.output: edge for edge in visual_studio.edges_of_solution(tree.build)}
    compiler, rest = edges["CMakeFiles/t.dir/0.obj"].command.split(" /nologo ")
    assert Path(compiler.strip('"')).is_file()
    assert rest.startswith("-O2 -g -DNDEBUG ")
    assert edges["t.vcxproj"].inputs == ["CMakeFiles/t.dir/0.obj", "core"]
    assert edges["t"].inputs == [str(tree.build / "RelWithDebInfo/t")]
