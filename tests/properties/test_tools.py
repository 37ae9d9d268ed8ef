"""What compilers, linkers, CMake and sanitizers print."""

from hypothesis import given
from hypothesis import strategies as st

from harness.cmake.diagnostics.first_error import BuildErrorParser, ConfigureErrorParser
from harness.system.process import CommandResult
from harness.testing.process.sanitizers import summary_in
from harness.testing.process.trace import failure_from_exit
from harness.toolchains.backends.cuda import toolkits
from harness.toolchains.compilers.flag_syntax import (
    GnuFlagSyntax,
    MicrosoftFlagSyntax,
    cxx_standard_in,
)
from properties import readers
from properties.drawing import mixed, seeded

versions = st.tuples(st.integers(10, 99), st.integers(0, 99), st.integers(0, 99))
STANDARDS = {199711: 98, 201103: 11, 201402: 14, 201703: 17, 202002: 20, 202302: 23, 202400: 26}
_GNU = "__GNUC__={0} __GNUC_MINOR__={1} __GNUC_PATCHLEVEL__={2}"
_CLANG = "__clang__=1 __clang_major__={0} __clang_minor__={1} __clang_patchlevel__={2}"
_AS_GCC = _GNU.format(4, 2, 1)
MACROS = {
    "gcc": _GNU,
    "mingw": f"{_GNU} __MINGW32__=1 _WIN32=1",
    "clang": f"{_CLANG} {_AS_GCC}",
    "appleclang": f"{_CLANG} {_AS_GCC} __APPLE__=1 __apple_build_version__=17000013",
    "icx": f"{_CLANG.format(19, 0, 0)} {_AS_GCC} __INTEL_LLVM_COMPILER=20{{0}}{{1:02}}{{2:02}}",
    "msvc": "_MSC_FULL_VER={0}{1:02}{2:05} _WIN32=1",
    "clang-cl": f"{_CLANG} _MSC_FULL_VER=193300000 _WIN32=1",
}
line = mixed("error: ", "warning: ", "a.c:1:2: ", "FAILED: ", "__GNUC__ 9", "ld: ", " ").map(
    lambda text: text.replace("\n", "")
)


@seeded
@given(
    st.sampled_from(sorted(MACROS)),
    versions,
    st.sampled_from(sorted(STANDARDS)),
    st.lists(line, max_size=3),
    st.sampled_from(["\n", "\r\n"]),
    st.randoms(use_true_random=False),
)
def test_a_compiler_is_known_by_its_macros_in_any_order(family, version, date, noise, end, dice):
    is_cl = family in ("msvc", "clang-cl")
    pairs = (
        word.split("=") for word in f"{MACROS[family]} __cplusplus={date}L".format(*version).split()
    )
    lines = [f'define "{n}" {v}' if is_cl else f"#define {n} {v}" for n, v in pairs] + noise
    dice.shuffle(lines)
    found = readers.identified(MicrosoftFlagSyntax() if is_cl else GnuFlagSyntax(), end.join(lines))
    assert str(found) == f"{family} {'20' * (family == 'icx')}{'.'.join(map(str, version))}"
    assert found.default_std == STANDARDS[date]


@seeded
@given(versions, st.sampled_from(["__NVCC__", "__NVCOMPILER", "__INTEL_COMPILER"]))
def test_no_imitator_passes_as_gcc(version, mark):
    words = f"{_GNU.format(*version)} {mark}=1".split()
    macros = "".join(f"#define {word.replace('=', ' ')}\n" for word in words)
    assert "is not one of the supported compilers" in readers.identified(GnuFlagSyntax(), macros)


@seeded
@given(versions, st.lists(line, max_size=3))
def test_nvccs_banner_gives_its_full_version(version, noise):
    class Host:
        def ask(self, *command):
            release = "Cuda compilation tools, release {0}.{1}, V{0}.{1}.{2}".format(*version)
            lines = ["nvcc: NVIDIA (R) Cuda compiler driver", *noise, release, "Build cuda_1.2.r3"]
            return CommandResult(code=0, output="\n".join(lines))

    assert toolkits._version("nvcc", Host()) == ".".join(map(str, version))


@seeded
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["-std=c++", "-std=gnu++", "/std:c++", "--std c++", "/clang:-std=c++"]),
            st.sampled_from([("11", 11), ("1z", 17), ("20", 20), ("2b", 23), ("2c", 26)]),
        ),
        min_size=1,
    )
)
def test_the_last_standard_on_a_command_line_counts(flags):
    command = " -Dstd=c++98 ".join(["c++", *(flag + name for flag, (name, _) in flags), "a.cpp"])
    assert cxx_standard_in(command) == flags[-1][1][1]


FORMATS = {
    "{file}:{line}:{column}: {severity}: {message} [-Wodd]": (True, "-Wodd"),
    "\x1b[01m{file}:{line}:{column}:\x1b[m\x1b[K \x1b[01;31m{severity}: \x1b[m{message}": (
        True,
        None,
    ),
    "{file}({line},{column}): {severity} C4996: {message}": (True, "C4996"),
    "{file}({line}): {severity} #177-D: {message}": (False, "#177-D"),
    "/usr/bin/ld: {file}:{line}:(.text+0x5): {severity}: {message}": (False, None),
}
said = st.fixed_dictionaries(
    {
        "form": st.sampled_from(sorted(FORMATS)),
        "file": st.builds(
            "{}{}.cpp".format,
            st.sampled_from(["a", "/my src/", "C:\\P (x86)\\", "../error/"]),
            st.text("aé語 -+[]'", max_size=4),
        ),
        "line": st.integers(1, 10**6),
        "column": st.integers(1, 999),
        "severity": st.sampled_from(["error", "warning"]),
        "message": st.lists(
            st.sampled_from(["'f(int)'", "error", "é", "a::b<1>", "[x]"]), min_size=1
        ).map(" ".join),
        "source": line,
    }
)


def printed(each):
    return f"{each['form'].format(**each)}\n    7 | {each['source']}\n      | ^~~"


@seeded
@given(st.lists(said, max_size=4))
def test_diagnostics_read_back_whatever_source_they_quote(all_said):
    found = readers.diagnostics("\n".join(map(printed, all_said)))
    for one, each in zip(found, all_said, strict=True):
        has_column, flag = FORMATS[each["form"]]
        assert (one.severity, one.file, one.line) == (each["severity"], each["file"], each["line"])
        assert (one.column, one.flag) == (each["column"] if has_column else None, flag)
        assert one.message == each["message"]
        assert one.text.endswith("| ^~~")


@seeded
@given(st.lists(st.tuples(st.booleans(), st.lists(said, max_size=3)), max_size=4), line)
def test_the_reason_is_the_first_error_of_the_first_job_that_failed(jobs, command):
    log, failed, silent = [], {}, set()
    for number, (fails, all_said) in enumerate(jobs):
        all_said = [each for each in all_said if "\x1b" not in each["form"]]
        log.append(f"[{number}/9] Building {number}.o")
        if fails:
            log += [f"FAILED: [code=1] {number}.o ", f"c++ {command}"]
            failed[f"{number}.o"] = [each for each in all_said if each["severity"] == "error"]
        log += map(printed, all_said)
        silent |= set() if all_said else {f"{number}.o"}
    errors = readers.fed(BuildErrorParser(), "\n".join(log))
    assert (errors.failed, errors.out_of_memory) == (list(failed), [])
    # A job that printed nothing explains nothing, so it comes last.
    for output, wrong in sorted(failed.items(), key=lambda job: job[0] in silent)[:1]:
        start = printed(wrong[0]).partition("\n")[0] if wrong else f"{output}:"
        assert errors.first.startswith(" ".join(start.split()))
    assert (errors.first is None) == (not failed)


@seeded
@given(st.lists(line), st.lists(st.text("ab é", max_size=9), max_size=5), st.lists(line))
def test_cmakes_first_error_is_read_whatever_is_around_it(before, paragraph, after):
    error = ["CMake Error at a:1 (message):", *(f"  {each}" for each in paragraph)]
    log = [*before, *error, "Call Stack:", *after, "CMake Error at b:2 (x):", "  later"]
    assert readers.fed(ConfigureErrorParser(), "\n".join(log)).first == " ".join(
        " ".join(error).split()
    )


@seeded
@given(
    st.sampled_from(
        [
            "SUMMARY: AddressSanitizer: heap-buffer-overflow a.cpp:3 in f",
            "SUMMARY: ThreadSanitizer: data race",
            "/my src/a.cpp:3:5: runtime error: signed integer overflow",
            "ERROR SUMMARY: 2 errors from 1 contexts",
        ]
    ),
    st.lists(line | st.just("==7== ERROR SUMMARY: 0 errors"), max_size=6),
    st.integers(0, 6),
)
def test_a_checkers_finding_is_found_among_any_output(finding, noise, place):
    assert summary_in("\n".join(noise)) == ""
    output = "\n".join([*noise[:place], finding, *noise[place:]])
    attempt = failure_from_exit(CommandResult(code=23, output=output), early=False)
    assert (attempt.verdict, attempt.message) == ("failed", f"exit status 23\n{finding}")
