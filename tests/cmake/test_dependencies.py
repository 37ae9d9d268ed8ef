import hashlib
import shutil
import sys
from pathlib import Path

import pytest

from quick import bare_project, quick_project
from support import FIXTURES, commit, git, harness, planned, project, run, write

CALC = FIXTURES / "calc"
USES_ANSWER = """
    find_package(Answer REQUIRED)
    add_test(NAME answer_${ANSWER} COMMAND true)
"""


def prefix(directory, answer):
    write(directory / "lib/cmake/Answer/AnswerConfig.cmake", f"set(ANSWER {answer})")
    return directory


def packed(tmp_path, answer, kind="gztar"):
    """An archive on the server. What it holds is this test's alone, and so is not yet cached."""
    write(prefix(tmp_path / answer / "top", answer) / "origin", str(tmp_path))
    file = shutil.make_archive(tmp_path / "served" / answer, kind, tmp_path / answer)
    with open(file, "rb") as content:  # noqa: PTH123
        return Path(file).name, hashlib.file_digest(content, "sha256").hexdigest()


def requests(tmp_path):
    log = tmp_path / "requests"
    return log.read_text().count("GET") if log.exists() else 0


@pytest.fixture
def user(tmp_path):
    return bare_project(tmp_path / "source", USES_ANSWER)


def test_a_prefix_and_the_variable_that_overrules_it(tmp_path, matrix_file, user):
    prefix(tmp_path / "usual", "usual")
    matrix = matrix_file("[dependencies.answer]\nprefix = 'usual'\nprefix_env = 'AT'", user)
    assert list(run(tmp_path, matrix).tests) == [("answer_usual", None)]
    other = prefix(tmp_path / "other", "other")
    assert list(run(tmp_path, matrix, AT=other).tests) == [("answer_other", None)]
    (cell,) = planned(matrix, AT=tmp_path / "absent").values()
    assert cell["status"] == "unavailable"
    assert "Correct AT" in cell["reason"]


def test_a_pinned_commit_is_built_once_per_toolchain(tmp_path, matrix_file):
    library = f"""
        option(SMALL_BUILD_TESTS "" ON)
        if(SMALL_BUILD_TESTS OR NOT WANTED)
          message(FATAL_ERROR "wrong options")
        endif()
        file(APPEND {tmp_path}/builds "${{CMAKE_CXX_STANDARD}} ")
        add_library(answer SHARED answer.cpp)
        install(TARGETS answer EXPORT AnswerConfig)
        install(EXPORT AnswerConfig DESTINATION lib/cmake/Answer)
    """
    origin = quick_project(
        tmp_path / "origin/cpp", library, answer="long answer() { return __cplusplus; }"
    )
    pinned = commit(origin.parent)
    write(origin / "answer.cpp", "broken")
    later = commit(origin.parent)
    body = "find_package(Answer REQUIRED)\nadd_executable(a a.cpp)\ntarget_link_libraries(a answer)"
    main = "long answer(); int main() { return answer() != __cplusplus; }"
    source = quick_project(tmp_path / "source", f"{body}\nadd_test(NAME a COMMAND a)", a=main)

    def matrix(commit):
        text = "[axes]\nstd = [17, 20]\ntaste = ['a', 'b']\n[dependencies.answer]\ngit = 'origin'\n"
        text += f"commit = '{commit}'\nsubdirectory = 'cpp'\ndefines = {{ WANTED = true }}"
        return matrix_file(text, source)

    for _ in range(2):
        result = run(tmp_path, matrix(pinned))
        assert [cell["status"] for cell in result.cells.values()] == ["passed"] * 4, result.output
    assert sorted((tmp_path / "builds").read_text().split()) == ["17", "20"]

    result = run(tmp_path, matrix(later), "-k", "*17*_a")
    assert result.cell["status"] == "build-failed"
    assert "the dependency answer does not build" in result.cell["reason"]
    result = run(tmp_path, matrix("0" * 39 + "1"), "-k", "*17*_a")
    assert (result.code, result.cell["status"]) == (4, "unavailable")


def test_an_archive_is_chosen_by_the_sdk(tmp_path, matrix_file, server):
    source = bare_project(tmp_path / "source", f"find_package(CUDAToolkit QUIET)\n{USES_ANSWER}")
    axes = "[axes]\ncompiler = 'clang19'\nbackend = ['cpu', 'cuda-sm90']\n[[tests]]\ngpus = 0\n"

    def matrix(**sdks):
        text = axes
        for answer, sdk in sdks.items():
            name, sha256 = packed(tmp_path, answer, "zip" if sdk else "gztar")
            text += f"[[dependencies.answer.archives]]\nurl = '{server}/{name}'\n"
            text += f"sha256 = '{sha256}'\n" + (f"cuda = '{sdk}'\n" if sdk else "")
        return matrix_file(text, source)

    file = matrix(future="99.0", fitting="12.0", old="11.8", plain=None)
    assert {c["status"] for c in planned(file, "--offline").values()} == {"unavailable"}
    for flags in ([], ["--offline"]):
        cells = run(tmp_path, file, *flags).cells.values()
        assert [cell["tests"][0]["binary"] for cell in cells] == ["answer_plain", "answer_fitting"]
    assert requests(tmp_path) == 2
    reasons = [cell["reason"] for cell in planned(matrix(future="99.0")).values()]
    assert "every archive of answer is for CUDA" in reasons[0]
    assert "oldest archive of answer is for CUDA 99.0" in reasons[1]


def test_an_archive_with_another_checksum_is_not_used(tmp_path, matrix_file, server, user):
    name, sha256 = packed(tmp_path, "any")
    entry = f"{{ url = '{server}/{name}', sha256 = '{'0' * 64}' }}"
    result = run(tmp_path, matrix_file(f"[dependencies.answer]\narchives = [{entry}]", user))
    assert (result.code, result.cell["status"]) == (4, "unavailable")
    assert f"has the SHA-256 {sha256}" in result.cell["reason"]


def test_a_conda_package(tmp_path, matrix_file):
    body = (
        "find_package(fmt 11 REQUIRED)\nadd_executable(a a.cpp)\ntarget_link_libraries(a fmt::fmt)"
    )
    main = """
        #include <fmt/base.h>
        int main() {
          char text[2] = {};
          fmt::format_to(text, "{}", 1);
          return text[0] != '1' || text[1];
        }
    """
    source = quick_project(tmp_path / "source", f"{body}\nadd_test(NAME a COMMAND a)", a=main)
    result = run(tmp_path, matrix_file("[dependencies.fmt]\nconda = 'fmt>=11'", source))
    assert result.cell["status"] == "passed", result.output


@pytest.mark.slow
def test_a_pybind11_module_and_its_suite_need_only_the_interpreter(tmp_path, matrix_file):
    body = """
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        find_package(pybind11 REQUIRED)
        pybind11_add_module(small NO_EXTRAS m.cpp)
    """
    module = '#include <pybind11/pybind11.h>\nPYBIND11_MODULE(small, m) { m.attr("answer") = 42; }'
    source = project(tmp_path / "source", body, m=module)
    write(source / "tests/py/test_it.py", "import small\ndef test_it(): assert small.answer == 42")
    write(source / "third_party/other/tests/test_theirs.py", "def test_no(): assert False")
    matrix = matrix_file(f"python = '{sys.executable}'\n[axes]\nconfig = 'Debug'", source)
    result = run(tmp_path, matrix)
    assert result.verdicts == {("pytest", "tests/py/test_it.py::test_it"): "passed"}, result.output
    write(matrix, f"pytest = []\n{matrix.read_text()}")
    assert run(tmp_path, matrix).tests == {}


@pytest.mark.slow
def test_torch_decides_the_abi_and_the_toolkit(tmp_path, matrix_file):
    """The package stands in for an old release of torch, which had the old ABI."""
    package = tmp_path / "site/torch"
    write(
        package / "__init__.py",
        "from . import version\ndef compiled_with_cxx11_abi(): return False",
    )
    write(package / "version.py", "cuda = '11.8'")
    write(package / "share/cmake/Torch/TorchConfig.cmake", "")
    body = """
        find_package(Torch REQUIRED)
        add_executable(t t.cpp)
        target_link_libraries(t gtest_main gtest)
    """
    cases = (
        '#include <gtest/gtest.h>\nTEST(Abi, IsOld) { EXPECT_EQ(sizeof(std::string), 8u) << "!"; }'
    )
    source = project(tmp_path / "source", body, t=cases)
    matrix = matrix_file(f"python = '{sys.executable}'\n[axes]\nconfig = 'Debug'", source)
    result = run(tmp_path, matrix, PYTHONPATH=package.parent)
    assert result.verdicts == {("t", "Abi.IsOld"): "passed"}, result.output
    axes = ["--backend", "cuda-sm90", "--axis", "cuda=12.9"]
    (cell,) = planned(matrix, *axes, PYTHONPATH=package.parent).values()
    assert cell["status"] == "excluded"
    assert "torch is built for CUDA 11.8" in cell["reason"]


@pytest.mark.slow
def test_googletest_links_with_libcxx(tmp_path):
    axes = ["--compiler", "clang19", "--compiler", "gcc", "--axis", "stdlib=libc++"]
    clang, gcc = run(tmp_path, "--source", CALC, *axes, "--axis", "config=Debug").cells.values()
    assert (clang["status"], gcc["status"]) == ("passed", "excluded"), clang["reason"]
    assert b"libc++.so" in (tmp_path / "work" / clang["id"] / "build/calc_test").read_bytes()


@pytest.mark.parametrize("way", ["url", "git", "populate"])
def test_fetchcontent_downloads_once_and_each_cell_has_a_copy(tmp_path, server, way):
    name, sha256 = packed(tmp_path, "fetched")
    details = f"URL {server}/{name} URL_HASH SHA256={sha256}"
    if way == "git":
        origin = tmp_path / "fetched/top"
        details = f'GIT_REPOSITORY {origin} GIT_TAG {commit(origin)} UPDATE_COMMAND ""'
    body = f"""
        include(FetchContent)
        FetchContent_Declare(Thing {details})
        FetchContent_{"Populate" if way == "populate" else "MakeAvailable"}(Thing)
        file(APPEND ${{thing_SOURCE_DIR}}/mark ${{CMAKE_CXX_STANDARD}})
        add_test(NAME t COMMAND sh -c "test -f origin -a $(cat mark) = ${{CMAKE_CXX_STANDARD}}"
                 WORKING_DIRECTORY ${{thing_SOURCE_DIR}})
    """
    source = bare_project(tmp_path / "source", body)
    if way != "git":
        assert run(tmp_path, "--source", source, "--offline").cell["status"] == "unavailable"
    result = run(tmp_path, "--source", source, "--std", 17, "--std", 20)
    assert [cell["status"] for cell in result.cells.values()] == ["passed"] * 2, result.output
    shutil.rmtree(tmp_path / "fetched")
    assert run(tmp_path, "--source", source, "--std", 23, "--offline").code == 0
    assert requests(tmp_path) == (way != "git")


def fetching(tmp_path, details):
    """Gives a function that runs a project whose test is named as the fetched file `word` says."""
    body = f"""
        include(FetchContent)
        FetchContent_Declare(Thing {details})
        FetchContent_MakeAvailable(Thing)
        file(STRINGS ${{thing_SOURCE_DIR}}/word word)
        add_test(NAME ${{word}} COMMAND true)
    """
    source = bare_project(tmp_path / "source", body)

    def word(*flags):
        result = run(tmp_path, "--source", source, *flags)
        return result.cell["tests"][0]["binary"] if result.code == 0 else result.cell["reason"]

    return word


def test_a_fetched_branch_is_todays_or_an_error(tmp_path):
    commit(origin := write(tmp_path / "origin/word", "old").parent)
    git(origin, "branch", "-M", "main")
    word = fetching(tmp_path, f"GIT_REPOSITORY {origin} GIT_TAG main UPDATE_DISCONNECTED ON")
    assert word() == "old"
    write(origin / "word", "new")
    git(origin, "commit", "-a", "--amend", "-m", "rewritten")
    assert word() == "new"
    origin.rename(tmp_path / "gone")
    assert "its branch main cannot be updated" in word()


def test_a_fetched_tag_is_followed_and_serves_without_its_origin(tmp_path):
    origin = tmp_path / "origin"
    word = fetching(tmp_path, f"GIT_REPOSITORY {origin} GIT_TAG v1")
    for written in ("old", "new"):
        commit(write(origin / "word", written).parent)
        git(origin, "tag", "-f", "-a", "-m", "tag", "v1")
        assert word() == written
    origin.rename(tmp_path / "gone")
    assert word() == "new"


def test_a_fetch_keeps_its_empty_values_and_can_be_patched_through_gits_index(tmp_path):
    commit(write(tmp_path / "gone/file", "").parent)
    commit(origin := write(tmp_path / "origin/word", "old\n").parent)
    git(origin, "submodule", "add", tmp_path / "gone", "inner")
    pinned = commit(origin)
    shutil.rmtree(tmp_path / "gone")
    write(origin / "word", "new\n")
    patch = write(tmp_path / "patch", git(origin, "diff", "word") + "\n")
    details = f'GIT_TAG {pinned} GIT_SUBMODULES "" PATCH_COMMAND git apply --index {patch}'
    assert fetching(tmp_path, f"GIT_REPOSITORY {origin} {details}")() == "new"


def test_a_download_with_no_hash_is_made_anew_and_patched_in_each_cell(tmp_path, server):
    patch = "PATCH_COMMAND sh -c [[echo $(cat word)_patched > word]]"
    word = fetching(tmp_path, f"URL {server}/thing.zip {patch} DOWNLOAD_EXTRACT_TIMESTAMP ON")
    for written in ("old", "new"):
        write(tmp_path / "thing/top/word", written)
        shutil.make_archive(tmp_path / "served/thing", "zip", tmp_path / "thing")
        assert word() == f"{written}_patched"
    assert (word("--offline"), requests(tmp_path)) == ("new_patched", 2)


@pytest.mark.slow
def test_fetchcontent_follows_a_branch_and_mends_its_sources(tmp_path, monkeypatch):
    origin = write(tmp_path / "origin/an[odd;name", "").parent
    word = fetching(tmp_path, f"GIT_REPOSITORY {origin} GIT_TAG origin/HEAD")
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    for written in ("old", "new"):
        write(origin / "word", written)
        commit(origin)
        assert word("--offline") == written
    (cached,) = tmp_path.glob("cache/dependencies/*/*/source/word")
    write(cached, "bad")
    assert word("--offline") == "new"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("git = 'x'\ncommit = 'v1.0'", "not a whole commit id"),
        ("git = 'x'", "the key 'commit' is missing"),
        ("prefix = 'a'\nconda = 'b'", "prefix and conda both say"),
        ("variable = 'A'", "nothing says where"),
        ("archives = [{ url = 'a' }]", "the key 'sha256' is missing"),
        ("prefix = 'a'\ndefines = { A = 1 }", "built from source"),
        ("prefx = 'a'", "Did you mean 'prefix'?"),
    ],
)
def test_a_bad_dependency_is_explained(matrix_file, text, error):
    done = harness("plan", matrix_file(f"[dependencies.a]\n{text}"))
    assert done.returncode == 2
    assert error in done.stderr
    assert "dependencies.a" in done.stderr


@pytest.mark.slow
def test_googletest_is_found_under_a_toolchain_file_that_confines_searches(tmp_path, matrix_file):
    text = """
        set(CMAKE_SYSTEM_NAME Linux)
        set(CMAKE_FIND_ROOT_PATH /nowhere)
        foreach(kind PACKAGE LIBRARY INCLUDE)
          set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
        endforeach()
    """
    write(tmp_path / "cross.cmake", text)
    matrix = matrix_file("defines.CMAKE_TOOLCHAIN_FILE = 'cross.cmake'")
    result = run(tmp_path, matrix, "--axis", "config=Debug")
    assert result.cell["status"] == "passed", result.output
