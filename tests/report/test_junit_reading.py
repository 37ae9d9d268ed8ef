import pytest

from harness import HarnessError
from harness.report.junit_reading import read_junit
from support import write


@pytest.fixture
def read(tmp_path):
    return lambda text: read_junit(write(tmp_path / "out.xml", text), "id")


def verdicts(cell):
    return [(test.case, test.verdict) for test in cell.tests]


def test_googletests_forms(read):
    cell = read("""
        <testsuites failures="1"><testsuite name="S" failures="1">
          <testcase name="Off" classname="S" status="notrun" result="suppressed"/>
          <testcase name="Skips" classname="S" status="run"><skipped message="no"/></testcase>
          <testcase name="" classname="" status="run">
            <failure message="one">a.cpp:1 one</failure><failure message="two"/>
          </testcase>
        </testsuite></testsuites>""")
    assert verdicts(cell) == [("S.Off", "disabled"), ("S.Skips", "skipped"), (None, "failed")]
    assert cell.tests[2].message == "a.cpp:1 one\ntwo"


def test_surefires_forms(read):
    cell = read("""
        <testsuite name="p.T" failures="1">
          <testcase name="a" classname="p.T" time="1,234.5"><flakyError type="E" message="once"/></testcase>
          <testcase name="b" classname="p.T" time="soon"><system-err>said</system-err></testcase>
        </testsuite>""")  # noqa: E501
    assert verdicts(cell) == [("p.T.a", "flaky"), ("p.T.b", "passed")]
    assert (cell.status, cell.seconds, cell.tests[1].output) == ("passed", 1234.5, "said")


def test_cases_of_one_name_are_all_kept_in_nested_suites(read):
    cases = "<testcase name='a'><error/></testcase><testcase name='a (2)'/><testcase name='a'/>"
    cell = read("<testsuite>" * 90 + cases + "</testsuite>" * 90)
    assert verdicts(cell) == [("a", "failed"), ("a (2)", "passed"), ("a (3)", "passed")]


@pytest.mark.parametrize(
    "text",
    [
        "<testsuites/>",
        "<testsuite tests='3'/>",
        "<testsuite><testcase name='a'/><error message='set-up'/></testsuite>",
        "<testsuite errors='1'><testcase name='a'/></testsuite>",
        "<testsuites failures='1'><testsuite><testcase name='a'/></testsuite></testsuites>",
        "<testsuite><testcase name='a' status='fail'/></testsuite>",
    ],
)
def test_these_are_never_green(read, text):
    assert read(text).status == "failed"


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "no element found"),
        ("<testsuite><testcase name='a'/>", "no element found"),
        ("<html/>", "its root is neither"),
        ("<?xml version='1.0' encoding='none'?><testsuite/>", "unknown encoding"),
        ("<!DOCTYPE t [<!ENTITY a 'b'>]><testsuite name='&a;'/>", "never expanded"),
    ],
)
def test_a_bad_file_is_named(read, text, why):
    with pytest.raises(HarnessError, match=f"out.xml cannot be read as JUnit: .*{why}"):
        read(text)
