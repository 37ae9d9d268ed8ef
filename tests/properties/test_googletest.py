from dataclasses import replace

from hypothesis import example, given
from hypothesis import strategies as st

from harness.testing.frameworks import numbers
from harness.testing.frameworks.gtest.adapter import GoogleTest
from launches import verdicts
from properties import readers, writers
from properties.drawing import cases, cuts, fates, fates_of, forgeries, names_of, seeded

names = st.builds(
    "{}.{}".format,
    st.sampled_from(["S", "P/Suite", "Tÿped/0"]),
    st.text("ab/_-:=&é語", min_size=1, max_size=3),
)


def in_order(strategy):
    """A suite's cases run together."""
    return strategy.map(lambda drawn: sorted(drawn, key=lambda case: case.name))


runs = in_order(cases(names))


def status(*repetitions):
    return int(any(case.fate == "failed" for cases in repetitions for case in cases))


@seeded
@given(runs, st.booleans(), st.sets(st.integers(0, 4)))
def test_a_listing_reads_back(tmp_path, run, signed, off):
    run = [
        replace(case, name=case.name.replace(".", ".DISABLED_")) if number in off else case
        for number, case in enumerate(run)
    ]
    listing = readers.listing(GoogleTest(), tmp_path, writers.gtest_report(run, signed=signed))
    assert listing.cases == [case.name for n, case in enumerate(run) if n not in off]
    assert listing.disabled == [case.name for n, case in enumerate(run) if n in off]


@seeded
@given(runs, cuts, forgeries)
def test_each_case_gets_its_verdict_whatever_it_prints_and_however_that_arrives(
    tmp_path, run, cuts, more
):
    trace = readers.gtest_trace(
        tmp_path,
        names_of(run),
        writers.gtest_events(run),
        cuts=cuts,
        report=writers.gtest_report(run),
        output=writers.gtest_output(run) + more.encode(),
        code=status(run),
    )
    assert verdicts(trace) == fates_of(run)
    assert not (trace.unsure or trace.garbled or trace.problem or trace.global_failure)
    for case in run:
        expected = "" if case.fate == "passed" else f"t.cpp:7\n{case.says.strip()}"
        assert (trace.ended[case.name].message, trace.ended[case.name].seconds) == (expected, 0.012)


@seeded
@given(runs, st.integers(0, 5000), st.sampled_from([0, 1, -11]))
def test_a_stream_that_is_cut_anywhere_passes_no_failure_and_is_red(tmp_path, run, cut, code):
    events, output = writers.gtest_events(run), writers.gtest_output(run)
    events = events[: cut % len(events)]
    trace = readers.gtest_trace(tmp_path, names_of(run), events, output=output, code=code)
    assert not trace.finished
    assert trace.problem or "crashed" in verdicts(trace).values()
    for case, verdict in verdicts(trace).items():
        assert verdict in (fates_of(run)[case], "crashed") or case in trace.unsure


@seeded
@given(runs, st.lists(fates, min_size=5, max_size=5), st.booleans())
def test_with_repetitions_a_case_has_failed_if_it_ever_did(tmp_path, first, later, reported):
    second = [replace(case, fate=fate) for case, fate in zip(first, later, strict=False)]
    trace = readers.gtest_trace(
        tmp_path,
        names_of(first),
        writers.gtest_events(first, second),
        report=writers.gtest_report(second) * reported,
        code=status(first, second),
    )
    assert list(trace.ended) == names_of(first)
    assert not (trace.unsure and len(first) == 1), "alone, a case has to be settled"
    for one, other in zip(first, second, strict=True):
        if one.name not in trace.unsure:
            assert (verdicts(trace)[one.name] == "failed") == ("failed" in (one.fate, other.fate))


@seeded
@given(in_order(cases(names, prints=st.binary(max_size=20))), cuts, st.booleans())
@example([writers.Case("S.a", prints=b"[       OK ]")], [], False)
def test_each_case_gets_what_it_printed(run, cuts, windows):
    output = writers.gtest_output(run).replace(b"\r", b"")
    output = output.replace(b"\n", b"\r\n") if windows else output
    printed = {c.name: c.prints.replace(b"\r", b"").decode(errors="replace") for c in run}
    expected = {name: text for name, text in printed.items() if text}
    assert readers.sections(names_of(run), output, cuts) == expected


@seeded
@given(runs, cuts, st.integers(0, 100_000))
def test_chunks_do_not_matter_to_output_that_is_forged_or_long(run, cuts, length):
    run[0] = replace(run[0], prints=run[0].prints + b"x" * length)
    output, cuts = writers.gtest_output(run), [cut * 23 for cut in cuts]
    assert readers.sections(names_of(run), output, cuts) == readers.sections(names_of(run), output)


@seeded
@given(st.floats(0, 99_999), st.sampled_from([",.", ".,", "\u202f,", "'."]))
def test_a_duration_reads_back_in_any_locale(seconds, marks):
    written = f"{seconds:,.3f}s".translate(str.maketrans(",.", marks))
    assert numbers.seconds(written) == round(seconds, 3)
