"""Parses GoogleTest's printed list, for a binary whose main() chooses its own report file."""

import re

from harness.testing.frameworks.gtest.report import is_disabled

_SUITE = re.compile(r"(\S.*?)\.(?:  # TypeParam = .*)?")
_CASE = re.compile(r"  (\S.*?)(?:  # GetParam\(\) = .*)?")


def names(printed: str, noise: str) -> list[tuple[str, bool]]:
    """Return each case, with whether it is disabled.

    `noise` is what the binary prints when it lists no case, such as a banner that looks like one.
    """
    ignored, suite, found = set(noise.splitlines()), "", []
    for line in printed.splitlines():
        if line in ignored:
            continue
        if suite and (case := _CASE.fullmatch(line)):
            found.append((f"{suite}.{case[1]}", is_disabled(suite) or is_disabled(case[1])))
        else:
            suite = heading[1] if (heading := _SUITE.fullmatch(line)) else ""
    return found
