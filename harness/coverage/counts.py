"""Holds the counts of source files, and merges those of several cells.

gcovr's own files cannot serve: their format changes with its releases, and it keeps apart the
copies of a line that two compilers give to functions of different names.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import msgspec


class CoverageError(Exception):
    """The error raised if counts cannot be measured or read. Its message says why."""


class FileCounts(msgspec.Struct, kw_only=True):
    """How often each line of a source file was run. Run directories store these keys."""

    digest: str
    """This is a digest of the file's text, to which the line numbers refer."""
    compiler: str = ""
    """Files with the same compiler and config have their branches in the same order."""
    lines: dict[int, int] = {}
    branches: dict[int, tuple[int, ...]] = {}
    """This has the count of each of a line's branches."""
    functions: dict[int, tuple[str, int]] = {}
    """This has the name of the function that starts on a line, and the number of its calls."""


Counts = Mapping[str, FileCounts]
"""Each file is named by its path from the project's source directory."""


def encode_counts(counts: Counts) -> bytes:
    """Encode counts as JSON. Unlike msgspec's encoder, accept file names that are not UTF-8."""
    return json.dumps({"files": msgspec.to_builtins(counts)}, separators=(",", ":")).encode()


def decode_counts(content: bytes) -> Counts:
    """Decode what `encode_counts` gave. Raise ValueError if it is damaged."""
    kind = dict[str, dict[str, FileCounts]]
    if not (files := msgspec.convert(json.loads(content), kind, str_keys=True).get("files")):
        raise ValueError("it has no files")
    return files


def line_totals(files: Iterable[FileCounts]) -> tuple[int, int]:
    """Return the number of lines that were run, and the number of all lines."""
    hits = [count > 0 for file in files for count in file.lines.values()]
    return sum(hits), len(hits)


def merge_counts(measurements: Iterable[Counts]) -> tuple[Counts, list[str]]:
    """Add measurements up. Leave out the files whose text differs, and return their names too."""
    by_name: defaultdict[str, list[FileCounts]] = defaultdict(list)
    for counts in measurements:
        for name, file in counts.items():
            by_name[name].append(file)
    differing = {name for name, files in by_name.items() if len({f.digest for f in files}) > 1}
    merged = {name: merge_file(by_name[name]) for name in sorted(by_name.keys() - differing)}
    return merged, sorted(differing)


def merge_file(copies: Sequence[FileCounts]) -> FileCounts:
    """Add up the counts of one file. The result does not depend on the order of the copies."""
    lines, calls = Counter[int](), Counter[int]()
    branches: defaultdict[int, list[tuple[str, tuple[int, ...]]]] = defaultdict(list)
    names: defaultdict[int, set[str]] = defaultdict(set)
    for copy in copies:
        lines.update(copy.lines)
        for line, counts in copy.branches.items():
            branches[line].append((copy.compiler, counts))
        for line, (name, count) in copy.functions.items():
            names[line].add(name)
            calls[line] += count
    return FileCounts(
        digest=copies[0].digest,
        compiler=min(copy.compiler for copy in copies),
        lines=dict(sorted(lines.items())),
        branches={line: _merge_branches(branches[line]) for line in sorted(branches)},
        functions={line: (readable_name(names[line]), calls[line]) for line in sorted(names)},
    )


def readable_name(names: Collection[str]) -> str:
    """Choose one of a function's names: of its instances, and as each compiler spells them."""
    return min(names, key=lambda name: (name.startswith("_Z"), len(name), name))


def _merge_branches(found: Sequence[tuple[str, tuple[int, ...]]]) -> tuple[int, ...]:
    """Merge the branches that several cells found on one line.

    Compilers split a line in different ways, and one's branches say nothing about another's. So
    only those of one compiler are added up, and the best covered of these variants stands.
    """
    alike: defaultdict[tuple[str, int], list[tuple[int, ...]]] = defaultdict(list)
    for compiler, counts in found:
        alike[compiler, len(counts)].append(counts)
    variants = [tuple(map(sum, zip(*each, strict=True))) for each in alike.values()]
    return max(variants, key=lambda each: (sum(map(bool, each)) / len(each), len(each), each))
