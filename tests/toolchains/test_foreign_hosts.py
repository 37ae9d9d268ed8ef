"""Microsoft's and Apple's tools are stand-ins here, which print what their manuals say they do."""

import platform
import shutil

import pytest

import harness
from harness.toolchains.compilers import visual_studio
from harness.toolchains.host import PlanningHost
from harness.toolchains.resolve.resolver import resolve_cell
from support import script, wrapper, write

pytestmark = pytest.mark.skipif(platform.system() != "Linux", reason="the real tools may be here")

# cl names the file that it reads, even with /nologo, and speaks the user's language.
CL = r"""
for word; do case $word in
  /Tp*) language="-D_MSVC_LANG=201402L"; file=${word#/Tp};;
  /Tc*) file=${word#/Tc};;
  /c) echo trial.cpp; exit 0;;
  -*) printf 'cl : Befehlszeile warning D9002 : Unbekannte Option wird \374bergangen\r\n'; exit 2;;
esac; done
printf 'macros.h\r\n'
GCC -E -P -undef -x c -D_MSC_FULL_VER=NUMBER -D_WIN32 -D_M_X64=100 $language "$file" | sed 's/$/\r/'
"""
# cmd /d /c call SCRIPT ARCHITECTURE -vcvars_ver=TOOLSET && COMMAND...
CMD = r"""
echo "** Visual Studio 2022 Developer Command Prompt"
. "$4"
shift 7
exec "$@"
"""
VCVARS = 'export INCLUDE="C:\\\\Für ${6#*=}\\\\include" LIB=lib VSCMD_ARG_TGT_ARCH=$5\n'


@pytest.fixture
def on(tmp_path, monkeypatch, load):
    """Makes this host one of another system, and gives a function that resolves one cell."""

    def become(system):
        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))

        def one(text="", **axes):
            visual_studio.developer_environment.cache_clear()
            matrix = load(text, axes={axis: [value] for axis, value in axes.items()})
            return resolve_cell(matrix, matrix.cells[0], PlanningHost(offline=True))

        return one

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sed").symlink_to("/bin/sed")
    return become


@pytest.fixture
def windows(tmp_path, monkeypatch, gcc, on):
    studios = {
        "2022/Build Tools": ["14.44.35207", "14.38.33130"],
        "2019/Community": ["14.29.30133"],
    }
    for name, toolsets in studios.items():
        write(tmp_path / name / "VC/Auxiliary/Build/vcvarsall.bat", VCVARS)
        for toolset in toolsets:
            body = CL.replace("GCC", gcc["cc"]).replace(
                "NUMBER", "19" + toolset[3:].replace(".", "")
            )
            script(tmp_path / name / f"VC/Tools/MSVC/{toolset}/bin/Hostx64/x64/cl.exe", body)
    listing = "".join(f"printf '%s\\r\\n' '{tmp_path / name}'\n" for name in studios)
    script(tmp_path / "x86/Microsoft Visual Studio/Installer/vswhere.exe", listing)
    monkeypatch.setenv("PROGRAMFILES(X86)", str(tmp_path / "x86"))
    monkeypatch.setenv("COMSPEC", str(script(tmp_path / "cmd", CMD)))
    return on("Windows")


@pytest.mark.parametrize(
    ("name", "version", "toolset"),
    [
        ("host", "19.44.35207", "14.44.35207"),
        ("msvc", "19.44.35207", "14.44.35207"),
        ("msvc14.38", "19.38.33130", "14.38.33130"),
        ("MSVC 19.38", "19.38.33130", "14.38.33130"),
        ("vs2019", "19.29.30133", "14.29.30133"),
        ("msvc143", "19.44.35207", "14.44.35207"),
    ],
)
def test_a_toolset_is_found_and_gets_its_own_environment(windows, name, version, toolset):
    found = windows(compiler=name)
    toolchain = found.planned.toolchain
    assert (toolchain.compiler, toolchain.version, toolchain.cc) == ("msvc", version, toolchain.cxx)
    assert found.build_config.env["INCLUDE"] == f"C:\\Für {toolset}\\include"
    assert found.build_config.env["VSCMD_ARG_TGT_ARCH"] == "x64"
    assert "CMAKE_SYSTEM_NAME" not in found.build_config.defines


def test_msvc_spells_the_matrix_in_its_own_way(windows):
    options = "[[override]]\noptions = { openmp = true, fast_math = true, vector_isa = 'avx2' }"
    build_config = windows(options, compiler="msvc", std="max", sanitizer="asan").build_config
    flags = "/EHsc /permissive- /Zc:__cplusplus /fsanitize=address /Z7 /openmp /fp:fast /arch:AVX2"
    assert build_config.defines["CMAKE_CXX_FLAGS"].endswith(flags)
    assert "/DEBUG" in build_config.defines["CMAKE_EXE_LINKER_FLAGS"].split()
    assert build_config.std == 23


@pytest.mark.parametrize(
    ("axes", "status", "reason"),
    [
        (
            {"compiler": "msvc2026"},
            "unavailable",
            "which has 19.44.35207, 19.38.33130, 19.29.30133",
        ),
        ({"compiler": "gcc"}, "unavailable", "runs on Linux and macOS"),
        ({"compiler": "msvc", "std": 26}, "excluded", "has no C++26"),
        ({"compiler": "msvc", "sanitizer": "thread"}, "excluded", "no thread sanitizer"),
        ({"compiler": "msvc", "stdlib": "libc++"}, "excluded", "cannot use libc++"),
        (
            {"compiler": "msvc14.44", "backend": "sm90", "cuda": "12.1"},
            "excluded",
            "does not accept msvc",
        ),
    ],
)
def test_what_windows_cannot_build_says_why(windows, axes, status, reason):
    planned = windows(**axes).planned
    assert (planned.status, reason in planned.reason) == (status, True), planned.reason


NVCC = """
case $1 in --version) echo "Cuda compilation tools, release 12.1, V12.1.105";; esac
"""


@pytest.mark.parametrize(
    ("compiler", "text", "version"),
    [
        ("host", "", "19.38.33130"),
        ("vs2022", "", "19.38.33130"),
        ("msvc", "[[exclude]]\nwhen = { compiler = 'msvc19.38' }", "19.29.30133"),
        ("msvc", "[minimum]\nmsvc = '19.40'", None),
    ],
)
def test_an_older_toolset_serves_where_cuda_refuses_the_newest(
    tmp_path, windows, compiler, text, version
):
    script(tmp_path / "bin/nvcc", NVCC)
    planned = windows(text, compiler=compiler, backend="sm90", cuda="12.1").planned
    if version:
        assert (planned.status, planned.toolchain.version) == ("ready", version), planned.reason
        assert "does not work with msvc 19.44.35207" in planned.notes[0]
    else:
        assert "does not accept msvc 19.44.35207" in planned.reason


@pytest.mark.parametrize(("std", "release"), [("default", "1.16"), (14, "1.16"), (17, "")])
def test_googletest_suits_the_standard(windows, std, release):
    layers = windows(compiler="msvc", std=std).build_config.layers
    named = [each.source.name for layer in layers for each in layer.builds]
    named += [hint.reason for layer in layers for hint in layer.hints]
    assert [("1.16" in name) for name in named if "GoogleTest" in name] == [bool(release)]


def test_a_rule_may_name_a_visual_studio(windows):
    rule = "[[exclude]]\nwhen = { compiler = 'vs2019' }\nreason = 'too old'"
    assert windows(rule, compiler="msvc19.29").planned.reason == "too old"
    assert windows(rule, compiler="msvc2019").planned.reason == "too old"
    assert windows(rule, compiler="msvc").planned.status == "ready"


def test_a_developer_environment_that_fails_is_quoted(tmp_path, windows):
    error = "[ERROR:vcvars.bat] Toolset directory for version '14.44' was not found."
    write(tmp_path / "2022/Build Tools/VC/Auxiliary/Build/vcvarsall.bat", f'echo "{error}"\n')
    planned = windows(compiler="msvc").planned
    assert (planned.status, error in planned.reason) == ("unavailable", True)


@pytest.fixture
def macos(tmp_path, monkeypatch, clang, installed, on):
    """Every one of these names is Apple's clang there."""
    macros = ("-D__apple_build_version__=17000013", "-D__APPLE__", "-U__clang_major__")
    for names, real in ((("clang++", "g++", "c++"), "cxx"), (("clang", "gcc", "cc"), "cc")):
        for name in names:
            wrapper(tmp_path / "bin" / name, clang[real], *macros, "-D__clang_major__=17")
    # A distribution's clang brings neither libomp nor a linker.
    for name, directory in (("CPATH", "include"), ("LIBRARY_PATH", "lib")):
        monkeypatch.setenv(name, str(installed("llvm-openmp") / directory))
    if linker := shutil.which("ld"):
        (tmp_path / "bin/ld").symlink_to(linker)
    script(tmp_path / "bin/xcrun", "echo /Library/Developer/CommandLineTools/SDKs/MacOSX.sdk")
    script(tmp_path / "bin/sysctl", '[ "$2" = hw.optional.avx1_0 ] && echo 1 || echo 0')
    return on("Darwin")


def test_apples_clang_is_neither_gcc_nor_clang(macos):
    for name in ("host", "Apple Clang 17"):
        found = macos(compiler=name, std="max", stdlib="libc++")
        assert (found.planned.toolchain.compiler, found.build_config.std) == ("appleclang", 26)
        assert found.build_config.defines["CMAKE_OSX_SYSROOT"].endswith("MacOSX.sdk")
        assert "CMAKE_CXX_FLAGS" not in found.build_config.defines
    assert macos(compiler="clang17").planned.status == "unavailable"
    assert "no leak sanitizer" in macos(sanitizer="leak").planned.reason
    assert "cannot use libstdc++" in macos(stdlib="libstdc++").planned.reason
    assert "does not accept appleclang" in macos(backend="sm90").planned.reason
    defines = macos("[[override]]\noptions.openmp = true").build_config.defines
    assert defines["CMAKE_CXX_FLAGS"] == "-Xclang -fopenmp"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the ISAs are x86's")
def test_macos_is_asked_for_its_vector_isas(macos):
    def cannot_run(isa):
        return macos(f"[[override]]\noptions.vector_isa = '{isa}'").build_config.cannot_run

    assert (cannot_run("avx"), cannot_run("avx2")) == ("", "needs avx2, which this processor lacks")


def test_a_cell_that_could_be_built_nowhere_is_excluded_everywhere(load):
    axes = {"compiler": ["msvc19.16", "appleclang14"], "std": [20, 26]}
    cells = harness.plan(load(axes=axes), offline=True).cells
    assert [cell.status for cell in cells] == ["excluded", "excluded", "unavailable", "excluded"]
