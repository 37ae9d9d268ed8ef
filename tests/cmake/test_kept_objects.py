"""After the tree is emptied, unchanged objects come back in batches, and no other object does."""

import re
import subprocess

import pytest

from harness.cmake import build_tool_path
from harness.cmake.ninja import kept_objects, records
from harness.model.changes import MAX_DIAGNOSTICS
from quick import quick_project
from support import needs_posix, run, write

pytestmark = needs_posix("a POSIX shell for ninja's commands")

BODY = """
    configure_file(configured.in configured.h)
    add_custom_command(OUTPUT made.h COMMAND cp ${CMAKE_SOURCE_DIR}/made.in made.h)
    add_custom_target(always COMMAND sh ${CMAKE_SOURCE_DIR}/always.sh)
    add_executable(a a.cpp "b b.cpp" made.h)
    add_dependencies(a always)
    target_include_directories(a PRIVATE ${CMAKE_BINARY_DIR} second)
    target_compile_definitions(a PRIVATE [[TEXT="two words"]])
    add_library(alone STATIC c.cpp)
    add_test(NAME a COMMAND a)
"""
MAIN = """
    #include <configured.h>
    #include <made.h>
    int b();
    int main() { return CONFIGURED + MADE + b(); }
"""


@pytest.fixture
def source(tmp_path):
    source = quick_project(tmp_path / "source", BODY, a=MAIN, c="#warning harmless\n")
    write(source / "b b.cpp", "#include <v.h>\nint b() { return V; }")
    write(source / "second/v.h", "#define V 0")
    write(source / "configured.in", "#define CONFIGURED 0")
    write(source / "made.in", "#define MADE 0")
    write(source / "always.sh", "echo >> count")
    return source


def again(source, *flags):
    """Return the result, and the sources for which ninja started the launcher."""
    result = run(source.parent, "--source", source, *flags)
    return result, "".join(sorted(re.findall(r"Building CXX object .*/(\w)", result.log("build"))))


def tree_of(source):
    return next(source.parent.glob("work/*/build"))


def plan_of_plain_ninja(source):
    planned = subprocess.check_output([build_tool_path("ninja"), "-n"], cwd=tree_of(source))
    return re.findall(r"Building CXX object .*/(\w)", planned.decode())


def test_an_idle_edit_starts_no_compile_and_leaves_the_tree_as_a_fresh_build_does(source):
    first, started = again(source)
    files = sorted(tree_of(source).rglob("*.o*"))
    deps = records.parse_deps((tree_of(source) / records.DEPS).read_bytes())
    assert (first.code, started, len(deps)) == (0, "abc", 3)
    for number in (1, 2):
        quick_project(source, f"{BODY}    set(UNUSED {number})")
        result, started = again(source, "--verbose")
        assert (result.code, started, result.cell["compiled"]) == (0, "", {})
    assert result.cell["diagnostics"] == first.cell["diagnostics"] != []
    assert result.output.count("was kept from the cell's last build") == 3
    assert (tree_of(source) / "count").read_text() == "\n"
    assert sorted(tree_of(source).rglob("*.o*")) == files
    now = records.parse_deps((tree_of(source) / records.DEPS).read_bytes())
    assert {name: now[name].files for name in now} == {name: deps[name].files for name in deps}
    assert plan_of_plain_ninja(source) == []


def test_an_object_is_judged_after_the_steps_that_it_waits_for(source):
    def after(name, text):
        before = (source / name).read_text()
        write(source / name, text)
        result, started = again(source)
        write(source / name, before)
        return result.cell["status"], started

    assert again(source)[0].code == 0
    assert after("made.in", "#define MADE 1") == ("failed", "a")
    # This header is declared nowhere, and hides another.
    assert after("always.sh", "echo '#define V 1' > v.h") == ("failed", "ab")
    # A custom command that fails has the build repeated, without batches.
    assert after("always.sh", "false") == ("build-failed", "c")
    assert [path.name for path in tree_of(source).rglob("*.dir/*.o")] == ["c.cpp.o"]


def test_a_flood_of_warnings_is_listed_as_it_was_when_compiled(tmp_path):
    """Each step's list is cut, and a batch must not count as one step."""
    flood = "".join(f"#warning number {number}\n" for number in range(MAX_DIAGNOSTICS + 1))
    body = "add_library(z OBJECT z.cpp)\nadd_library(a OBJECT a.cpp)\nadd_library(m OBJECT m.cpp)\n"
    source = quick_project(tmp_path / "source", body, z=flood, a="#warning first\n", m=flood)
    first, _ = again(source, "--build-only")
    quick_project(source, f"{body}set(UNUSED 1)")
    result, started = again(source, "--build-only")
    assert (started, result.cell["diagnostics"]) == ("", first.cell["diagnostics"])


def test_a_changed_command_is_compiled(source):
    assert again(source)[0].code == 0
    quick_project(source, f"{BODY}    target_compile_options(alone PRIVATE -Werror)")
    result, started = again(source)
    assert (result.cell["status"], started) == ("build-failed", "c")
    assert result.verdicts == {("a", None): "passed"}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("cc  -c a.c", ["cc", "-c", "a.c"]),
        (
            r"""cc -DA=\"b\" -DC="\"d e\"" 'f g'h i\ j""",
            ["cc", '-DA="b"', '-DC="d e"', "f gh", "i j"],
        ),
        ("cc '' a\t\"b\nc\"", ["cc", "", "a", "b\nc"]),
        ('nvcc "--generate-code=code=[sm_80]"', ["nvcc", "--generate-code=code=[sm_80]"]),
        ("cc a'b c", []),
        ("cc a\\", []),
        ("cc `flags` a.c", []),
        ("cc $FLAGS a.c", []),
        ("cc -include *.h a.c", []),
    ],
)
def test_a_command_is_split_only_if_the_shell_expands_nothing(command, words):
    assert kept_objects._words(command) == words


def test_ninjas_records_are_read_up_to_any_damage():
    entries = {name: records.NinjaDepsEntry(2**40 + 1, ("é.h", name + ".c")) for name in "ab"}
    content = records.format_deps(entries)
    assert records.parse_deps(content) == entries
    for size in range(len(content)):
        assert records.parse_deps(content[:size]) in ({}, {"a": entries["a"]})
    log = {"a b.o": records.NinjaLogEntry("1", "2", 3, "ff")}
    assert records.parse_log(records.format_log(log) + b"1\t2\t3\tcut.o\tf") == log
    assert records.parse_log(records.format_log(log).replace(b"v7", b"v8")) == {}
