"""Writes a plan or a run as JSON, piece by piece, because a run may have millions of results."""

import re
from collections.abc import Iterator, Mapping
from typing import BinaryIO

from msgspec import Struct, json, structs

from harness.model.comparison import ComparedPair, Comparison, ComparisonOutput
from harness.model.results import FORMAT, CellResult, Run

# These lists are written with one item per line, down to each result or planned cell.
_EXPANDED_KEYS = ("cells", "tests", "findings", "pairs", "kernels", "benchmarks", "binaries")
_EXPANDED_ITEMS = (CellResult, ComparedPair)
# JSON may hold these as they are, but a CI service or a terminal would act on them.
_UNSAFE = re.compile(rb"#(?=#)|\x7f|\xc2[\x80-\x9f]")


def write_json(record: object, file: BinaryIO) -> None:
    """Write a record to a file as JSON that is safe to show on a terminal or in a CI log."""
    file.writelines(_pieces(record, b"\n"))
    file.write(b"\n")
    file.flush()


def write_comparison(run: Run, file: BinaryIO) -> None:
    """Write the JSON of `harness compare`."""
    found = run.comparison or Comparison(fail_on_regression=False, pairs=())
    output = ComparisonOutput(
        format=FORMAT,
        complete=found.is_complete and not run.cut_short,
        errors=run.errors,
        regressions=found.regression_count,
        pairs=found.pairs,
    )
    write_json(output, file)


def _pieces(record: object, newline: bytes) -> Iterator[bytes]:
    fields = structs.asdict(record) if isinstance(record, Struct) else record
    assert isinstance(fields, Mapping)
    inner = newline + b"  "
    for number, (name, value) in enumerate(fields.items()):
        yield (b"," if number else b"{") + inner + json.encode(name) + b": "
        if name not in _EXPANDED_KEYS or not value:
            yield _line(value)
            continue
        for index, item in enumerate(value):
            yield (b"," if index else b"[") + inner + b"  "
            is_expanded = isinstance(item, _EXPANDED_ITEMS)
            yield from _pieces(item, inner + b"  ") if is_expanded else [_line(item)]
        yield inner + b"]"
    yield newline + b"}"


def _line(value: object) -> bytes:
    line = json.format(json.encode(value), indent=0)
    if line.isascii() and b"##" not in line and b"\x7f" not in line:
        return line
    return _UNSAFE.sub(lambda found: b"\\u%04x" % found[0][-1], line)
