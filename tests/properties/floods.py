"""Far too much of each kind of output. `python -m properties.floods`, in tests/, measures them.

Each takes a directory and a count, writes its input, and returns the function that reads it.
"""

import gc
import random
import sys
import tempfile
import time
import timeit
import tracemalloc
from pathlib import Path

from harness.system import process
from harness.testing.binary import Binary
from harness.testing.ctest import properties
from harness.testing.frameworks import xml_report
from harness.testing.frameworks.catch2 import Catch2
from harness.testing.frameworks.gtest import report
from harness.testing.frameworks.gtest.output import GtestOutputSplitter
from harness.testing.process.monitor import CaseBatch
from properties import readers, writers
from properties.writers import Case

MIB = 2**20


def _printing(unit, mebibytes):
    chunk = (unit * (MIB // len(unit) + 1))[: MIB // 4]

    def read():
        sections = GtestOutputSplitter(["S.A"])
        sections.add(b"[ RUN      ] S.A\nfirst\n")
        for _ in range(4 * mebibytes):
            sections.add(chunk)
        sections.add(b"last\n[  FAILED  ] S.A (1 ms)\n")
        return sections.finish()["S.A"]

    return read


def lines(directory, mebibytes):
    return _printing(b"an ordinary line of a log, of about the usual length\n", mebibytes)


def one_line(directory, mebibytes):
    return _printing(b"x", mebibytes)


def garbage(directory, mebibytes):
    return _printing(random.Random(0).randbytes(MIB), mebibytes)


def markers(directory, mebibytes):
    return _printing(b"[ RUN      ] [       OK ] S.A (", mebibytes)


def matched(directory, mebibytes):
    """By a test that one of CTest's patterns judges."""
    given = {"FAIL_REGULAR_EXPRESSION": ["ERROR"]}
    binary = Binary(name="t", command=(), cwd=directory, properties=given)
    command = [sys.executable, "-c", f"print(('x' * 63 + '\\n') * {mebibytes * MIB // 64})"]
    return lambda: properties.judge(
        binary, process.run_process(command, keep=properties.MATCHED_BYTES)
    )


def _catch2(directory, data):
    (directory / "report.xml").write_bytes(data)

    def read():
        witness = Catch2().monitor(None, directory, CaseBatch(["a"]))
        witness.conclude()
        return witness

    return read


def xml_text(directory, mebibytes):
    printed = b"first" + b"x" * mebibytes * MIB + b"last"
    return _catch2(directory, writers.catch2_report([Case("a", "failed", prints=printed)]))


def xml_failures(directory, count):
    head, rest = writers.catch2_report([Case("a", "failed")]).split(b"<Section")
    section, tail = rest.split(b"</Section>")
    return _catch2(directory, head + b"<Section%b</Section>" % section * count + tail)


def _many(count, fate="passed"):
    return [Case(f"Suite{number // 100}.Case{number}", fate) for number in range(count)]


def xml_cases(directory, count):
    return _catch2(directory, writers.catch2_report(_many(count)))


def xml_listing(directory, count):
    (directory / "cases.xml").write_bytes(writers.catch2_listing(_many(count)))
    return lambda: xml_report.read_listing(
        directory / "cases.xml", lambda case: case.findtext("Name")
    )


def gtest_listing(directory, count):
    (directory / "cases.json").write_bytes(writers.gtest_report(_many(count)))
    return lambda: report.names(directory / "cases.json")


def gtest_cases(directory, count):
    cases = _many(count)
    names, events = [case.name for case in cases], writers.gtest_events(cases)
    output = writers.gtest_output(cases)
    return lambda: readers.gtest_trace(directory, names, events, output=output, code=0)


def with_peak(read):
    """Its result, and the most memory that it held, in MiB."""
    tracemalloc.start()
    try:
        return read(), tracemalloc.get_traced_memory()[1] / MIB
    finally:
        tracemalloc.stop()


def main():
    usual = dict.fromkeys((lines, one_line, garbage, markers, xml_text, matched), 10)
    counted = (xml_failures, xml_cases, xml_listing, gtest_listing, gtest_cases)
    for flood, size in (usual | dict.fromkeys(counted, 20_000)).items():
        for count in (size, 10 * size):
            with tempfile.TemporaryDirectory() as directory:
                read = flood(Path(directory), count)
                seconds = min(timeit.repeat(read, gc.enable, time.process_time, 3, 1))
                print(f"{flood.__name__:14} {count:7} {seconds:7.3f} s", end="")
                print(f"{with_peak(read)[1]:7.1f} MiB")


if __name__ == "__main__":
    main()
