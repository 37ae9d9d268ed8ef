"""Each parser, fed bytes in place of a process."""

import socket
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from threading import Event
from unittest import mock

from harness.cmake.diagnostics.parse import DiagnosticParser
from harness.system import process
from harness.system.process import CommandResult, LineSplitter
from harness.testing.frameworks.gtest.output import GtestOutputSplitter
from harness.testing.frameworks.gtest.stream import GtestMonitor
from harness.testing.process.launch import TestLaunch, TestProcessExit
from harness.testing.process.monitor import CaseBatch
from harness.testing.process.trace import combine_results_of_ranks
from harness.toolchains.compilers import detect

_FITS_A_SOCKET = 4096


def pieces(data, cuts=()):
    places = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:end] for start, end in pairwise(places)]


def _ending(code, output=b""):
    return TestProcessExit(outcome=CommandResult(code=code, output=output.decode(errors="replace")))


@dataclass(frozen=True, kw_only=True)
class _Answering(TestLaunch):
    answer: Callable[[list[str]], bytes]

    def __call__(self, arguments):
        data = self.answer(arguments(self.scratch))
        for name in ("cases.json", "cases.xml"):
            (self.scratch / name).write_bytes(data)
        return _ending(0, data)


def _launch(directory, answer=None):
    places = {"cwd": directory, "scratch": directory}
    rest = {"env": {}, "limit": None, "mark": None, "stop": Event()}
    return _Answering(prefix=(), command=["t"], answer=answer, **places, **rest)


def listing(framework, directory, data):
    """`data` may be a function of the arguments."""
    return framework.list_cases(_launch(directory, data if callable(data) else lambda _: data))


def sections(names, output, cuts=()):
    found = GtestOutputSplitter(names)
    for piece in pieces(output, cuts):
        found.add(piece)
    return found.finish()


def gtest_trace(directory, names, events, *, cuts=(), report=b"", output=b"", code=1):
    (directory / "report.json").write_bytes(report)
    ours, theirs = socket.socketpair()
    with closing(GtestMonitor(directory, CaseBatch(names))) as stream, theirs:
        # A port for each of a fuzzer's million inputs would be more than there are.
        ours.setblocking(False)
        stream._listener._connections[ours] = LineSplitter()
        for piece in pieces(events, [*cuts, *range(0, len(events), _FITS_A_SOCKET)]):
            theirs.sendall(piece)
            stream.poll()
        stream.printed(output)
    stream.conclude()
    return combine_results_of_ranks(_ending(code, output), [stream], 1)


def file_trace(framework, directory, names, data, *, cuts=(), output=b"", code=1):
    """Of a framework that reports in a file as it goes."""
    witness = framework.monitor(_launch(directory), directory, CaseBatch(names))
    with (
        (directory / "report.xml").open("wb", 0) as xml,
        (directory / "events.jsonl").open("wb", 0) as js,
    ):
        for piece in pieces(data, cuts):
            xml.write(piece)
            js.write(piece)
            witness.poll()
    witness.printed(output)
    witness.conclude()
    return combine_results_of_ranks(_ending(code, output), [witness], framework.failure_code)


def diagnostics(text):
    found = []
    messages = DiagnosticParser(found.append)
    for line in text.split("\n"):
        messages.feed(line)
    messages.close()
    return found


def fed(reader, text):
    for line in text.split("\n"):
        reader.feed(line)
    return reader


def identified(dialect, macros):
    """The compiler that prints these, or why it is none."""
    with mock.patch.object(
        process, "query_process", lambda command: CommandResult(code=0, output=macros)
    ):
        return detect._ask_in(dialect, Path("/nowhere/c++"), "c++")
