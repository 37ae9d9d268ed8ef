"""What a sanitizer is told, and whether a real one then names a line."""

import shutil
import subprocess

import pytest

from harness.testing.process.sanitizers import report_in, sanitizer_environment
from support import needs_linux, project, run, script, write

pytestmark = needs_linux("a symbolizer named by a variable")

FAULTS = {
    "address": "int main(int n, char**) {\n  return (new int[1])[n];\n}\n",
    "leak": "int main() {\n  for (int i = 0; i < 9; ++i) new int[1];\n}\n",
    "undefined": "int main(int n, char**) {\n  return *(volatile int*)(8L * n);\n}\n",
}


def chosen(*directories, **env):
    path = ":".join(map(str, directories))
    return sanitizer_environment({"PATH": path, **env}, on_device=False).get("ASAN_SYMBOLIZER_PATH")


@pytest.mark.parametrize("sanitizer", FAULTS)
def test_clangs_report_names_a_line_on_a_host_without_llvm(tmp_path, sanitizing_clang, sanitizer):
    source, program = write(tmp_path / "fault.cpp", FAULTS[sanitizer]), tmp_path / "fault"
    command = [sanitizing_clang["cxx"], "-g1", f"-fsanitize={sanitizer}", source, "-o", program]
    subprocess.run(command, check=True)
    (tmp_path / "addr2line").symlink_to(shutil.which("addr2line"))
    env = sanitizer_environment({"PATH": str(tmp_path)}, on_device=False)
    report = subprocess.run([program], env=env, capture_output=True, text=True, check=False)
    assert f"in main {source}:2" in report.stderr


def test_a_report_fails_its_test_whatever_judges_it(tmp_path):
    body = """
        add_executable(t t.cpp)
        if(CHECKED)
          target_compile_options(t PRIVATE -fsanitize=undefined)
          target_link_options(t PRIVATE -fsanitize=undefined)
        endif()
        function(judged name)
          add_test(NAME ${name} COMMAND sh -c "$<TARGET_FILE:t>")
          set_tests_properties(${name} PROPERTIES ${ARGN})
        endfunction()
        judged(matched PASS_REGULAR_EXPRESSION begun)
        judged(skipped SKIP_REGULAR_EXPRESSION begun)
        judged(inverted WILL_FAIL ON)
        judged(goes_on ENVIRONMENT UBSAN_OPTIONS=halt_on_error=0)
        add_test(NAME only_prints COMMAND echo "script.x:1:2: runtime error: as it should")
    """
    main = """
        #include <cstdio>
        int main(int n, char**) {
          std::fputs("begun\\n", stderr);
          volatile int most = 2147483647;
          most = most + n;
        }
    """
    flags = ("--source", project(tmp_path / "source", body, t=main), "-j", 1)
    result = run(tmp_path, *flags, "-DCHECKED=ON", "--filter", "[!o]*")
    assert list(result.verdicts.values()) == ["failed"] * 4
    assert all("signed integer overflow" in test["message"] for test in result.tests.values())
    assert run(tmp_path, *flags, "--filter", "only_prints").code == 0


@pytest.mark.parametrize(
    ("line", "is_report"),
    [
        ("\x1b[1m/a/b.cpp:2:7:\x1b[1m\x1b[31m runtime error: \x1b[1msigned overflow", True),
        ("/usr/include/c++/12/vector:9:1: runtime error: null", True),
        ("==7==ERROR: AddressSanitizer: heap-use-after-free", True),
        ("script.lua:3: runtime error: as the test expects", False),
        ("ERROR SUMMARY: 0 errors", False),
    ],
)
def test_only_a_sanitizers_words_are_a_report(line, is_report):
    assert bool(report_in(f"before\n{line}\nafter")) == is_report


def test_the_newest_symbolizer_is_taken_wherever_a_link_leads(tmp_path):
    for name in ("addr2line", "llvm-symbolizer-9", "llvm-symbolizer-19"):
        script(tmp_path / "bin" / name, "")
    write(tmp_path / "bin/llvm-symbolizer-20", "not a program")
    (tmp_path / "bin/llvm-symbolizer").symlink_to(script(tmp_path / "llvm-14/llvm-symbolizer", ""))
    assert chosen(tmp_path / "absent", tmp_path / "bin") == str(tmp_path / "bin/llvm-symbolizer-19")


def test_the_users_choice_of_symbolizer_stands(tmp_path):
    script(tmp_path / "bin/llvm-symbolizer-19", "")
    own = script(tmp_path / "own/llvm-symbolizer", "")
    assert chosen(own.parent, tmp_path / "bin") == str(own)
    assert chosen(tmp_path / "bin", ASAN_SYMBOLIZER_PATH="") == ""


def test_no_symbolizer_is_named_where_there_is_none(tmp_path):
    assert chosen(tmp_path) is None


def test_the_users_options_come_last_and_so_win():
    own = {"UBSAN_OPTIONS": "halt_on_error=0", "ASAN_OPTIONS": "detect_leaks=0"}
    assert sanitizer_environment(own, on_device=True) == {
        "TSAN_OPTIONS": "halt_on_error=1",
        "UBSAN_OPTIONS": "halt_on_error=1:halt_on_error=0",
        "ASAN_OPTIONS": "protect_shadow_gap=0:detect_leaks=0",
    }
