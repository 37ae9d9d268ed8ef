"""Reads the XML report that Boost.Test writes after its last case."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.parsers import expat

from harness.testing.frameworks.base import LARGEST_REPORT

_LONGEST_PATH = 2**16


@dataclass(frozen=True)
class BoostUnitResult:
    """What the report says of a suite or a case."""

    is_suite: bool
    result: str
    """This is `passed`, `failed`, `aborted`, `timed-out` or `skipped`."""
    has_assertions: bool

    @property
    def has_failed(self) -> bool:
        return self.result not in ("passed", "skipped")

    @property
    def shows_a_start(self) -> bool:
        """Return whether a case must have been reached. One that was not is reported as passed."""
        return self.has_assertions or self.result != "passed"


def read_boost_report(file: Path) -> dict[str, BoostUnitResult]:
    """Return the results by path, or none if the report is missing, incomplete or a summary."""
    results: dict[str, BoostUnitResult] = {}
    paths: list[str] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        # The outermost elements are the report's own and the module's, which paths leave out.
        path = f"{paths[-1]}/{attributes.get('name', '')}".lstrip("/") if paths[1:] else ""
        if len(path) > _LONGEST_PATH:
            raise expat.ExpatError
        paths.append(path)
        if tag in ("TestSuite", "TestCase"):
            counts = (attributes.get(f"assertions_{kind}", "0") for kind in ("passed", "failed"))
            result, has_assertions = attributes.get("result", ""), set(counts) != {"0"}
            results[path] = BoostUnitResult(tag == "TestSuite", result, has_assertions)

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: paths.pop()
    with suppress(OSError, expat.ExpatError), file.open("rb") as opened:
        parser.Parse(opened.read(LARGEST_REPORT).decode(errors="replace"), True)
        return results if len(results) > 1 else {}
    return {}
