"""JUnit against the rules of Jenkins' strict schema, junit-10.xsd, and of GitLab's reader."""

import re
from collections import Counter
from xml.etree import ElementTree

from harness.model.results import CaseAttempt, Verdict
from harness.report.junit.split import GitLabJUnitLimits, write_junit_parts
from harness.report.junit.write import write_junit
from records import case, cell, run_of

# For each element: the attributes that it needs, those that it may have, and its children.
RETRY = ("type", "message", "stackTrace system-out system-err")
RULES = {
    "testsuites": ("", "name time tests failures errors", "testsuite"),
    "testsuite": ("name tests failures errors", "time skipped", "properties testcase"),
    "properties": ("", "", "property"),
    "property": ("name value", "", ""),
    "testcase": (
        "name",
        "classname time",
        "failure error skipped flakyFailure rerunFailure system-out",
    ),
    **dict.fromkeys(["failure", "error", "skipped"], ("", "type message", "")),
    **dict.fromkeys(["flakyFailure", "rerunFailure"], RETRY),
    **dict.fromkeys(["stackTrace", "system-out"], ("", "", "")),
}
ODD = '<b a="1">&\x00\x1b\ufffe]]>'


def checked(*files):
    """The cases, by class and name."""
    cases = []
    for root in (ElementTree.parse(file).getroot() for file in files):
        for element in root.iter():
            needed, optional, children = map(str.split, RULES[element.tag])
            assert {*needed} <= {*element.attrib} <= {*needed, *optional}
            tags = [child.tag for child in element]
            assert {*tags} <= {*children}
            assert re.fullmatch(r"\d+(\.\d{1,3})?", element.get("time", "0"))
            if RULES[element.tag] is RETRY:
                assert tags == sorted(tags, key=children.index)
            if element.tag in ("failure", "error", "skipped"):
                assert 0 < len(element.text.strip().encode()) < 10_000_000
            if element.tag in ("testsuites", "testsuite"):
                found = Counter(each.tag for each in element.iter())
                counts = [int(element.get(name)) for name in ("tests", "failures", "errors")]
                assert counts == [found["testcase"], found["failure"], found["error"]]
        cases += root.iter("testcase")
    named = {(each.get("classname"), each.get("name")): each for each in cases}
    assert len(named) == len(cases)
    return named


def awkward_run():
    attempts = (CaseAttempt(verdict=Verdict.FAILED, message=ODD, output=ODD),) * 2
    results = [
        case(f"{ODD}{v}", v, " ", seconds=1 / 3, output=ODD, attempts=attempts) for v in Verdict
    ]
    results += [case(None), case("test_ir"), case("a b"), case("a\nb"), case(ODD, binary=ODD)]
    return run_of(
        cell("gcc13-cxx20-cpu", *results),
        cell("gcc14-cxx20-cpu", *results, case("Loud", "failed", "x" * 10_000_001)),
        cell("gcc13-cxx20-cuda-sm90-cuda_12.9", status="build-failed", reason=ODD),
        cell("gcc9-cxx20-cpu", status="excluded"),
    )


def test_awkward_results_keep_to_both_sets_of_rules(tmp_path):
    run = awkward_run()
    write_junit(run, tmp_path / "junit.xml")
    write_junit_parts(run, tmp_path / "junit")
    cases = checked(tmp_path / "junit.xml")
    assert len(cases) == sum(len(each.tests) for each in run.cells) + 1
    assert checked(*tmp_path.glob("junit/*.xml")).keys() == cases.keys()
    jenkins_packages = {classname.rpartition(".")[0] for classname, _ in cases}
    assert jenkins_packages == {each.id for each in run.cells[:3]}


def test_an_error_of_the_run_shows_even_if_no_cell_has_it(tmp_path):
    write_junit(run_of(cell("gcc13-cxx20-cpu", case("A.a")), errors=("full",)), tmp_path / "j.xml")
    assert checked(tmp_path / "j.xml")["harness.(cell)", "error"][0].text == "full"


def large_run():
    results = [case(f"A.{n}", output="chatter") for n in range(300)]
    results += [case("A.skips", "skipped"), case("A.fails", "failed", "start" + "x" * 90_000)]
    return run_of(*(cell(f"gcc{n}-cxx20-cpu", *results) for n in (12, 13, 14)))


def test_parts_fit_and_have_every_case(tmp_path):
    write_junit_parts(large_run(), tmp_path, GitLabJUnitLimits(file_bytes=20_000))
    sizes = [file.stat().st_size for file in tmp_path.iterdir()]
    assert len(sizes) > 3
    assert max(sizes) < 20_200
    assert len(checked(*tmp_path.iterdir())) == 3 * 302


def test_beyond_a_jobs_limits_passes_are_left_out_and_counted(tmp_path):
    for name, limits in {
        "a": GitLabJUnitLimits(job_bytes=30_000),
        "b": GitLabJUnitLimits(job_cases=100),
    }.items():
        write_junit_parts(large_run(), tmp_path / name, limits)
        (file,) = (tmp_path / name).iterdir()
        cases = checked(file)
        note = cases.pop(("harness.junit", "left out"))[0].text
        assert note.startswith(f"{3 * 302 - len(cases)} cases that did not fail")
        assert file.stat().st_size < limits.job_bytes + 1000
        assert len(cases) <= limits.job_cases
        names = Counter(name for _, name in cases)
        assert (names["A.fails"], names["A.skips"]) == (3, 3)
