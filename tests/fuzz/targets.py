"""What has to hold for any bytes at all, parser by parser, and real-looking bytes to start from."""

import math
import re
from contextlib import suppress

import msgspec

from harness import HarnessError, match_architectures
from harness.backends import cuda_architectures as cuda
from harness.cmake.diagnostics.collect import _NinjaStepParser
from harness.cmake.diagnostics.first_error import (
    BuildErrorParser,
    ConfigureErrorParser,
    unused_defines,
)
from harness.model.versions import release
from harness.results.journal import read_run
from harness.results.run_dir import JOURNAL
from harness.system import exit_codes
from harness.testing.ctest import regex
from harness.testing.frameworks import catch2 as catch2_module
from harness.testing.frameworks.boost.arguments import read_boost_arguments
from harness.testing.frameworks.boost.monitor import LOG_FILE, REPORT_FILE, BoostTestMonitor
from harness.testing.frameworks.boost.tree import read_boost_tree
from harness.testing.frameworks.catch2 import Catch2, Catch2Version2
from harness.testing.frameworks.doctest import Doctest
from harness.testing.frameworks.gtest import report as gtest_json
from harness.testing.frameworks.gtest.adapter import GoogleTest
from harness.testing.frameworks.pytest import PytestFramework
from harness.testing.process.monitor import CaseBatch
from harness.testing.process.sanitizers import summary_in
from harness.testing.process.trace import combine_results_of_ranks
from harness.toolchains.compilers.flag_syntax import (
    GnuFlagSyntax,
    MicrosoftFlagSyntax,
    cxx_standard_in,
    flag_is_in_effect,
)
from properties import readers, writers
from properties.writers import Case

CASES = [Case("S.A", prints=b"a\n"), Case("S.B", "failed"), Case("S.C", "skipped"), Case("T.D")]
NAMES = [case.name for case in CASES]
TARGETS = {}
"""By name, the function and its samples. It takes the bytes and a directory to write in."""


def target(*samples):
    def register(function):
        encoded = [each.encode() if isinstance(each, str) else each for each in samples]
        TARGETS[function.__name__] = function, encoded
        return function

    return register


def _text(data):
    return data.decode(errors="replace")


def _can_be_recorded(trace):
    for attempt in trace.ended.values():
        assert 0 <= attempt.seconds < math.inf
    msgspec.json.encode([trace.ended, trace.problem, trace.global_failure])
    # The process exited with 1, and something has to answer for that.
    verdicts = {attempt.verdict for attempt in trace.ended.values()}
    assert trace.problem or trace.global_failure or verdicts - {"passed", "skipped"}


@target(
    "#define __GNUC__ 12\n#define __GNUC_MINOR__ 2\n#define __GNUC_PATCHLEVEL__ 0\n"
    '#define __cplusplus 201703L\n#define __x86_64__ 1\n#define __VERSION__ "12.2.0"\n',
    "#define __clang__ 1\n#define __clang_major__ 19\n#define __clang_minor__ 1\n"
    "#define __clang_patchlevel__ 7\n#define __apple_build_version__ 17000013\n",
    "#define __INTEL_LLVM_COMPILER 20250302\n#define __cplusplus 201703L\n",
    'macros.h\r\ndefine "_MSC_FULL_VER" 194435207\r\ndefine "_MSVC_LANG" 201402L\r\n',
)
def macros(data, directory):
    for dialect in (GnuFlagSyntax(), MicrosoftFlagSyntax()):
        compiler = readers.identified(dialect, _text(data))
        assert isinstance(compiler, str) or len(release(compiler.version)) == 3


_BUILD = (
    "[1/3] Building CXX object a.o\nFAILED: [code=1] a.o \ng++ a.cpp\n"
    "In file included from a.cpp:1:\nh.h: In function 'void f()':\n"
    "h.h:1:45: error: odd [-Werror=shadow]\n    1 | int f;\n      | ^\nh.h:1:3: note: here\n"
    "2 warnings generated.\nninja: build stopped: subcommand failed.\n",
    "FAILED: a\ncc\n/usr/bin/ld.gold: a.o: in function `main':\n"
    "/usr/bin/ld: l.a(a.o):a.cpp:4:(.text+0x5): undefined reference to `f'\n"
    "ld.lld: error: undefined symbol: g()\n>>> referenced by a.cpp:4 (/s/a.cpp:4)\n"
    "/usr/bin/ld: cannot find -lm\ncollect2: error: ld returned 1 exit status\n",
    "FAILED: k\ncl\nC:\\a.h(7,3): fatal error C1083: no\nk.cu(3): warning #177-D: u\n"
    "ptxas k.ptx, line 5; error   : Illegal\n\x1b[01ma.c:1:2:\x1b[m warning: odd\n"
    "a.cpp:4:63:   required from here\n",
    "FAILED: b\ncc\ncc1plus: out of memory allocating 8 bytes\nsh: line 1: Killed\n",
    "CMake Error at b:2 (message):\n  Needs\n\n  x: error: more.\nCall Stack:\n"
    "  variables were not used by the project:\n\n    A\n    B\n",
)


@target(*_BUILD)
def first_error(data, directory):
    text = _text(data)
    for reader in (BuildErrorParser(), ConfigureErrorParser()):
        first = readers.fed(reader, text).first
        assert first is None or (0 < len(first) < 700 and "\n" not in first)
    assert all(name in text for name in unused_defines(text))


@target(*_BUILD)
def diagnostics(data, directory):
    step = readers.fed(_NinjaStepParser("a step", lambda found: found), _text(data))
    found = step.close()
    assert (step.failed is not None) == any(each.severity == "error" for each in found)
    assert all(len(each.message) + len(each.text) + len(each.flag or "") < 6000 for each in found)
    assert all(max(each.line or 0, each.column or 0) < 2**53 for each in found)


@target(
    "==1==ERROR: AddressSanitizer: leak\nSUMMARY: AddressSanitizer: 64 byte(s) leaked\n",
    "a.cpp:3:5: runtime error: signed integer overflow\n==7== ERROR SUMMARY: 2 errors\n",
    "wine: Unhandled exception 0xc0000409 in thread\nterminate called\n"
    "0024:err:module:import_dll Library a.dll (needed) not found\n",
)
def sanitizers(data, directory):
    text = _text(data)
    line = summary_in(text)
    assert line in text
    assert "\n" not in line
    assert all(exit_codes.status_under_wine(code, text) for code in (3, 9))


@target(writers.gtest_events(CASES), writers.gtest_events(CASES[1:], CASES[1:3]))
def gtest_stream(data, directory):
    _can_be_recorded(readers.gtest_trace(directory, NAMES, data))


@target(
    writers.gtest_output(CASES), b"\x1b[0;32m[ RUN      ] \x1b[mS.A\r\nx\x1b[0;32m[       OK ] "
)
def gtest_output(data, directory):
    kept = readers.sections(NAMES, data)
    assert kept == readers.sections(NAMES, data, [len(data) // 3, len(data) // 2])
    assert all(case in NAMES and len(text) < 66_000 for case, text in kept.items())


@target(writers.gtest_report([*CASES, Case("P/DISABLED_é.ü/0")]))
def gtest_report(data, directory):
    listing = readers.listing(GoogleTest(), directory, data)
    results = gtest_json.results(directory / "cases.json")
    assert results is None or results.keys() <= {*listing.cases, *listing.disabled}
    assert all(0 <= attempt.seconds < math.inf for attempt in (results or {}).values())


def _reported(framework, data, directory):
    _can_be_recorded(readers.file_trace(framework, directory, NAMES, data, cuts=[len(data) // 2]))
    if listing := readers.listing(framework, directory, data):
        msgspec.json.encode([listing.cases, listing.disabled])


@target(
    writers.catch2_report(CASES),
    writers.catch2_listing(CASES),
    writers.catch2_names(CASES),
    writers.catch2_report(CASES[:2]).replace(b"Expanded", b"FatalErrorCondition"),
)
def catch2(data, directory):
    _reported(Catch2(), data, directory)
    readers.listing(Catch2Version2(), directory, data)


@target(
    writers.doctest_report(CASES),
    writers.doctest_listing(CASES),
    writers.doctest_report(CASES[:1])
    .replace(b"SubCase", b"Exception")
    .replace(b'name="s"', b'crash="true"'),
)
def doctest(data, directory):
    _reported(Doctest(), data, directory)


_BOOST_TREE = (
    'digraph G {rankdir=LR;\ntu1[shape=ellipse,color=green,label="m"];\n{\n'
    'tu2[shape=Mrecord,color=green,label="s|t.cpp(1)|labels: @x @y"];\ntu1 -> tu2;\n{\n'
    'tu3[shape=Mrecord,color=green,label="a|t.cpp(2)|expected failures=1"];\ntu2 -> tu3;\n'
    'tu4[shape=Mrecord,color=yellow,label="b|t.cpp(3)"];\ntu2 -> tu4;\n'
    "tu4 -> tu3[color=red,style=dotted,constraint=false];\n}\n}\n}\n"
)


@target(
    _BOOST_TREE,
    'Entering test module "m"\nt(1): Entering test suite "s"\nt(2): Entering test case "a"\n'
    't(2): fatal error: in "s/a": signal: SIGABRT\nt(2): Leaving test case "a"; testing time: 3us\n'
    't(3): Test case "s/b" is skipped because disabled\nt(1): Leaving test suite "s"\n'
    'Leaving test module "m"\n\0<TestResult><TestSuite name="m" result="failed">'
    '<TestSuite name="s" result="failed"><TestCase name="a" result="aborted"/>'
    '<TestCase name="b" result="passed"/></TestSuite></TestSuite></TestResult>',
)
def boost_test(data, directory):
    if tree := read_boost_tree(_text(data)):
        running, disabled = tree.selection(["+@x", "!*/b"])
        assert {*running, *disabled, *tree.needed_by(running)} <= tree.cases.keys()
    log, _, report = data.partition(b"\0")
    (directory / LOG_FILE).write_bytes(log)
    (directory / REPORT_FILE).write_bytes(report)
    monitor = BoostTestMonitor(directory, CaseBatch(["s/a"]), read_boost_tree(_BOOST_TREE), list)
    monitor.conclude()
    _can_be_recorded(combine_results_of_ranks(readers._ending(201, b""), [monitor], None))


@target(writers.pytest_events(CASES), '{"cases": ["a.py::b"], "xdist": true}')
def pytest(data, directory):
    _reported(PytestFramework(), data, directory)


@target(
    "a\\, b\n--reporter junit\n-sr\nxml\n[tag]\n--shard-count=2\n--order\nlex",
    "--test-case=a\\,b\n--quiet\n-r=junit",
    "--gtest_filter=S.A\n--gtest_also_run_disabled_tests\n--gtest_output=xml",
    "g++ -std=gnu++2b -Werror -Wno-error /clang:-std=c++20 -flto=auto",
)
def arguments(data, directory):
    text = _text(data)
    words = text.split("\n")
    for framework in (Catch2(), Doctest(), GoogleTest()):
        framework.discovered(words)
    assert set(read_boost_arguments(words, {}).kept) <= set(words)
    kept = catch2_module._without(words, specs=True)
    assert not any(re.match(r"(--reporter|--out|-r|-o)([ :=]|\Z)", word) for word in kept)
    cxx_standard_in(text)
    flag_is_in_effect("-flto", text)


@target(r"^(ok|pass(ed)?) [0-9a-f]+\.[^]x-]*$", "(a|b)+c?|(d*)")
def ctest_patterns(data, directory):
    assert regex.is_valid_regex(_text(data)) or not regex.regex_matches(_text(data), data)


@target(
    "8.0;9.0a+PTX 100f-virtual,sm_120 native gfx942",
    '-gencode arch=compute_80,code=sm_86 "--generate-code=arch=compute_90,code=[compute_90]"',
    "-arch=sm_80 --offload-arch=sm_90 cuda-sm80+sm90+ptx 90-real",
)
def architectures(data, directory):
    text = _text(data)
    with suppress(HarnessError):
        match_architectures(text, "9.0")
    try:
        found = cuda.read_cuda_architectures(text, native=[89])
    except (ValueError, HarnessError) as error:
        assert "'" in str(error)
    else:
        assert not found or cuda.read_cuda_architectures(cuda.as_backend(found)) == found


@target(msgspec.json.Encoder().encode_lines(writers.run_events([CASES[:2], CASES[:1]])))
def journal(data, directory):
    (directory / JOURNAL).write_bytes(data)
    with suppress(HarnessError):
        run = read_run(directory)
        assert run.exit_code or b'"RunFinished"' in data
        assert 0 <= run.exit_code < 256
        msgspec.json.encode(run)
