"""Writes merged counts as Cobertura XML and as an LCOV tracefile.

gcovr's writers need the sources, which the machine that merges shards may not have.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePosixPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from harness.coverage.counts import Counts, FileCounts, line_totals
from harness.report import printable
from harness.results import COVERAGE_WRITER


def as_cobertura(counts: Counts, checkout: PurePosixPath, started: float) -> bytes:
    """Return the XML for files whose names start at the top of the checkout."""
    covered, lines = line_totals(counts.values())
    taken, branches = _branch_totals(counts.values())
    totals = {"lines-covered": covered, "lines-valid": lines, "timestamp": int(started)}
    totals |= {"branches-covered": taken, "branches-valid": branches}
    root = Element("coverage", {"version": COVERAGE_WRITER, **_rates(counts.values())})
    root.attrib |= {name: str(number) for name, number in totals.items()}
    SubElement(SubElement(root, "sources"), "source").text = printable(str(checkout))
    directories: defaultdict[str, dict[str, FileCounts]] = defaultdict(dict)
    for name, file in sorted(counts.items()):
        directories[name.rpartition("/")[0]][name] = file
    packages = SubElement(root, "packages")
    for directory, files in sorted(directories.items()):
        title = printable(directory.replace("/", "."))
        package = SubElement(packages, "package", _rates(files.values()), name=title)
        SubElement(package, "classes").extend(_class(printable(n), f) for n, f in files.items())
    ElementTree.indent(root, " ")
    content: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return content + b"\n"


def _class(name: str, file: FileCounts) -> Element:
    title = name.rpartition("/")[2].replace(".", "_")
    element = Element("class", {"name": title, "filename": name, **_rates([file])})
    SubElement(element, "methods")
    lines = SubElement(element, "lines")
    for number, hits in file.lines.items():
        line = SubElement(lines, "line", number=str(number), hits=str(hits), branch="false")
        if branches := file.branches.get(number):
            taken, total = sum(map(bool, branches)), len(branches)
            share = f"{100 * taken // total}% ({taken}/{total})"
            line.attrib |= {"branch": "true", "condition-coverage": share}
    return element


def _rates(files: Collection[FileCounts]) -> dict[str, str]:
    totals = {"line-rate": line_totals(files), "branch-rate": _branch_totals(files)}
    rates = {name: str(part / whole if whole else 1.0) for name, (part, whole) in totals.items()}
    return rates | {"complexity": "0.0"}


def _branch_totals(files: Iterable[FileCounts]) -> tuple[int, int]:
    taken = [count > 0 for file in files for line in file.branches.values() for count in line]
    return sum(taken), len(taken)


def as_lcov(counts: Counts, checkout: PurePosixPath) -> bytes:
    """Return the tracefile, in the form that both versions of LCOV read."""
    lines = [f"TN:{COVERAGE_WRITER}"]
    for name, file in sorted(counts.items()):
        lines += [f"SF:{checkout / name}", *_lcov_record(file), "end_of_record"]
    return "".join(f"{line}\n" for line in lines).encode("utf-8", "surrogateescape")


def _lcov_record(file: FileCounts) -> Iterator[str]:
    # LCOV knows a function by its name, and an #ifdef may give one name to two.
    uses = Counter(name for name, _ in file.functions.values())
    functions = [
        (line, f"{name}_{line}" if uses[name] > 1 else name, calls)
        for line, (name, calls) in file.functions.items()
    ]
    yield from (f"FN:{line},{name}" for line, name, _ in functions)
    yield from (f"FNDA:{calls},{name}" for _, name, calls in functions)
    yield from (f"FNF:{len(functions)}", f"FNH:{sum(calls > 0 for *_, calls in functions)}")
    for line, branches in file.branches.items():
        for number, count in enumerate(branches):
            yield f"BRDA:{line},0,{number},{count if file.lines.get(line) else '-'}"
    taken, total = _branch_totals([file])
    yield from (f"BRF:{total}", f"BRH:{taken}")
    yield from (f"DA:{line},{hits}" for line, hits in file.lines.items())
    covered, total = line_totals([file])
    yield from (f"LF:{total}", f"LH:{covered}")
