"""Catch2, doctest and pytest, which report in a file as they go."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.testing.frameworks import catch2
from harness.testing.frameworks.catch2 import Catch2, Catch2Version2
from harness.testing.frameworks.doctest import Doctest
from harness.testing.frameworks.pytest import PytestFramework
from harness.testing.process.monitor import CaseBatch
from launches import verdicts
from properties import readers, writers
from properties.drawing import cases, cuts, fates_of, forgeries, names_of, seeded

names = st.text("a#é語 <>&\"',*\\[]\u00a0", min_size=1, max_size=5).map("{}z".format)
names = names.map(lambda name: name.lstrip(" "))
runs = cases(names)
REPORTS = pytest.mark.parametrize(
    ("framework", "write", "runs"),
    [
        (Catch2(), writers.catch2_report, runs),
        (Doctest(), writers.doctest_report, cases(names, st.sampled_from(["passed", "failed"]))),
        (PytestFramework(), writers.pytest_events, runs),
    ],
    ids=["catch2", "doctest", "pytest"],
)


@REPORTS
@seeded
@given(data=st.data(), cuts=cuts, output=forgeries)
def test_each_case_gets_its_verdict_whatever_it_says_and_however_that_arrives(
    tmp_path, framework, write, runs, data, cuts, output
):
    run = data.draw(runs)
    ending = {"code": int("failed" in fates_of(run).values()), "output": output.encode()}
    whole, pieced = (
        readers.file_trace(framework, tmp_path, names_of(run), write(run), cuts=each, **ending)
        for each in ([], cuts)
    )
    assert verdicts(whole) == fates_of(run)
    assert whole.finished
    assert not (whole.garbled or whole.problem)
    assert all("why" in whole.ended[case.name].message for case in run if case.fate != "passed")
    assert all(attempt.seconds == 0.012 for attempt in whole.ended.values())
    assert pieced == whole


@REPORTS
@seeded
@given(data=st.data(), cut=st.integers(0, 5000), code=st.sampled_from([0, 1, -11]))
def test_a_report_that_is_cut_anywhere_passes_no_failure_and_is_red(
    tmp_path, framework, write, runs, data, cut, code
):
    run = data.draw(runs)
    report = write(run)[: cut % len(write(run))]
    trace = readers.file_trace(framework, tmp_path, names_of(run), report, code=code)
    found = list(verdicts(trace).items())
    if not trace.problem:
        assert found.pop() == (run[len(found)].name, "crashed")
    assert found == list(fates_of(run).items())[: len(found)]


@seeded
@given(runs, st.sampled_from(["t.cpp:7", r"C:\t.cpp(7)"]))
def test_catch2s_listings_read_back(tmp_path, run, place):
    assert readers.listing(Catch2(), tmp_path, writers.catch2_listing(run)).cases == names_of(run)
    printed = b"a banner: 1\n" + writers.catch2_names(run, place)
    assert readers.listing(Catch2Version2(), tmp_path, printed).cases == names_of(run)


@seeded
@given(runs, st.booleans())
def test_doctests_listing_has_only_cases_that_will_run(tmp_path, run, is_recent):
    running = [case for case in run if case.fate != "skipped"]

    def answer(arguments):
        listed = run if "--dt-no-skip" in arguments else running
        return writers.doctest_listing(listed, says_skipped=is_recent)

    listing = readers.listing(Doctest(), tmp_path, answer)
    assert listing.cases == names_of(running)
    assert listing.disabled == [case.name for case in run if is_recent and case not in running]


@seeded
@given(runs, st.integers(0, 5000))
def test_a_listing_that_is_cut_is_no_listing(tmp_path, run, cut):
    for framework, data in [
        (Catch2(), writers.catch2_listing(run)),
        (Doctest(), writers.doctest_listing(run)),
    ]:
        assert readers.listing(framework, tmp_path, data[: cut % len(data)]) is None


@seeded
@given(runs)
def test_doctests_filter_matches_each_case_that_it_is_for(tmp_path, run):
    (flag,) = Doctest().monitor(None, tmp_path, CaseBatch(names_of(run))).selection()
    patterns = flag.removeprefix("--dt-test-case=").replace("[", "[[]").split(",")
    for case, pattern in zip(run, patterns, strict=True):
        assert fnmatchcase(case.name.encode(), pattern.encode())


def spelt(flags, value):
    forms = [lambda flag, mark=mark: [f"{flag}{mark}{value}"] for mark in " :="]
    forms = st.sampled_from([*forms, lambda flag: [flag, value]])
    return st.builds(lambda form, flag: form(flag), forms, st.sampled_from(flags))


ours = spelt(["-r", "--reporter", "-o", "--out", "-d", "-x"], "1") | st.just(["-a"])
theirs = spelt(["--rng-seed", "-c", "--its-own"], "7") | st.sampled_from([["-e"], ["-#"]])
selections = spelt(["-f", "--shard-index"], "0") | st.sampled_from([["[tag]"], ["a name"]])


@seeded
@given(
    st.lists(
        st.tuples(st.just(0), ours)
        | st.tuples(st.just(1), selections)
        | st.tuples(st.just(2), theirs)
    )
)
def test_of_catch2s_arguments_only_those_that_are_overruled_go(options):
    words = [word for _, option in options for word in option]
    for specs, kinds in [(True, (1, 2)), (False, (2,))]:
        expected = [word for kind, option in options if kind in kinds for word in option]
        assert catch2._without(words, specs=specs) == expected
