"""Recognises the tests that measure speed, whose figures another process on the GPU would spoil."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness.system.files import contains
from harness.testing.binary import Binary

# The word may stand between separators, or be a part of a name in camel case.
_WORD = re.compile(
    r"(?:bench(?:mark(?:s|ing)?|es)?|Bench(?:mark(?:s|ing)?|es)?)(?![a-z])|BENCH"
    r"|(?:(?<![A-Za-z])perf|Perf)(?:ormance)?(?![a-z])|(?<![A-Z])PERF(?:ORMANCE)?(?![A-Z])"
)
# These are the mangled namespaces of Google Benchmark and NVBench.
_LIBRARIES = (b"N9benchmark8internal", b"N7nvbench")


def names_benchmark(name: str) -> bool:
    """Tell whether the name of a test, a case or a label says that it is a benchmark."""
    return bool(_WORD.search(name))


def is_benchmark(binary: Binary) -> bool:
    """Tell whether the binary is a benchmark: by its names, its labels, or what it links."""
    own = () if binary.cases else binary.ctest_names
    if any(map(names_benchmark, [binary.name, *own, *binary.listed("LABELS")])):
        return True
    if binary.command and not binary.has_cases:
        with suppress(OSError):
            program = Path(binary.command[0])
            status = program.stat()
            return _links_library(program, (status.st_mtime_ns, status.st_size))
    return False


@cache
def _links_library(program: Path, version: tuple[int, int]) -> bool:
    """Read each version of a program once, since thousands of tests may run the same one."""
    return contains(program, _LIBRARIES)
