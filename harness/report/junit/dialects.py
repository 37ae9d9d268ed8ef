"""Handles the tools whose JUnit elements mean something other than what they say."""

import re
from collections.abc import Callable

from junitparser import Attr, Element, Error, Failure, Skipped
from junitparser import TestCase as JUnitCase
from junitparser.junitparser import Result, SystemErr

from harness.model.results import NOT_EXERCISED, Verdict

_SKIPS = {
    "pytest.xfail": Verdict.EXPECTED_FAILURE,
    **{str(verdict): verdict for verdict in (*NOT_EXERCISED, Verdict.EXPECTED_FAILURE)},
}
_CATCH2_MAY_FAIL = "TEST_CASE tagged with !mayfail"
_CATCH2_CRASH = re.compile(
    r"^(SIG[A-Z]+ - |Stack overflow$|Illegal instruction|Divide by zero)", re.M
)
_DOCTEST_WARNING = re.compile(r"WARN(_[A-Z_]+)?")
_BOOST_FAILED = "Failures detected in:"


class RawJUnitAttributes(Element):
    """The attributes of any JUnit element as raw text, since numbers may be malformed."""

    _tag = "any"
    name = Attr()
    classname = Attr()
    time = Attr()
    status = Attr()
    result = Attr()
    assertions = Attr()
    failures = Attr()
    errors = Attr()


attributes_of: Callable[[Element], RawJUnitAttributes] = RawJUnitAttributes.fromelem


def failures_in(element: Element) -> list[Result]:
    """Return the element's own failures and errors, without those that are only warnings."""
    found = (*element.iterchildren(Failure), *element.iterchildren(Error))
    return [each for each in found if not _is_warning(each)]


def count_warnings(case: JUnitCase) -> int:
    """Count doctest's WARN assertions, which it writes and counts as failures, but lets pass."""
    return sum(map(_is_warning, case.iterchildren(Failure)))


def _is_warning(failure: Result) -> bool:
    macro = failure.type or ""
    return bool(_DOCTEST_WARNING.fullmatch(macro)) and f"{macro}(" in (failure.text or "")


def verdict_of_skip(case: JUnitCase, skip: Skipped) -> Verdict:
    """Return the verdict of a case that has a `<skipped>` and no failure."""
    text = attributes_of(case)
    by_ctest = text.status == "notrun" and text.classname in (None, text.name) and not text.result
    if not (by_ctest and skip.message) or skip.type:
        return _SKIPS.get(skip.type, Verdict.SKIPPED)
    if skip.message == "Disabled":
        return Verdict.DISABLED
    # By CTest's rule, a test that did not run has failed, unless a SKIP_ property says otherwise.
    return Verdict.SKIPPED if skip.message.startswith("SKIP_") else Verdict.FAILED


def catch2_lets_fail(case: JUnitCase) -> bool:
    """Return whether a case is tagged `[!mayfail]` or `[!shouldfail]`, and did not crash."""
    is_tagged = any(skip.message == _CATCH2_MAY_FAIL for skip in case.iterchildren(Skipped))
    errors = (error.text or "" for error in case.iterchildren(Error))
    return is_tagged and not any(map(_CATCH2_CRASH.search, errors))


def boost_lets_fail(cases: list[JUnitCase], counted: float) -> list[JUnitCase]:
    """Return the cases of a suite whose failures Boost.Test expected.

    Boost.Test marks each case that really failed. A case without a mark counts as expected only if
    the marks account for all the failures and errors that the suite has `counted`.
    """
    unmarked = [case for case in cases if not _has_boost_mark(case)]
    if counted > len(cases) - len(unmarked):
        return []
    return [case for case in unmarked if _has_only_boost_checks(case)]


def _has_boost_mark(case: JUnitCase) -> bool:
    return any(_BOOST_FAILED in (stream.text or "") for stream in case.iterchildren(SystemErr))


def _has_only_boost_checks(case: JUnitCase) -> bool:
    kinds = {each.type for each in failures_in(case)}
    return attributes_of(case).assertions is not None and kinds == {"assertion error"}
