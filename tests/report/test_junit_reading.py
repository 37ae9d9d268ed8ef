import subprocess

import pytest

from harness import HarnessError
from harness.cmake.cell_dir import build_tool_path
from harness.report.junit.read import read_junit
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


def test_a_test_fails_exactly_where_ctest_says_so(tmp_path):
    cmake = build_tool_path("cmake").as_posix()
    properties = {
        "passes": 'LABELS ""',
        "skips": "SKIP_RETURN_CODE 0",
        "says_skip": "SKIP_REGULAR_EXPRESSION word",
        "off": "DISABLED 1",
        "no_dir": f'WORKING_DIRECTORY "{tmp_path.as_posix()}/absent"',
        "no_file": "REQUIRED_FILES absent",
        "no_gpu": "RESOURCE_GROUPS gpus:2",
        "no_program": "FIXTURES_SETUP server",
        "no_fixture": "FIXTURES_REQUIRED server",
    }
    lines = (
        f'add_test({name} "{"absent" if name == "no_program" else cmake}" -E echo word)\n'
        f"set_tests_properties({name} PROPERTIES {settings})\n"
        for name, settings in properties.items()
    )
    write(tmp_path / "CTestTestfile.cmake", "".join(lines) + "add_test(no_config NOT_AVAILABLE)")
    gpus = '{"version": {"major": 1, "minor": 0}, "local": [{"gpus": [{"id": "0"}]}]}'
    flags = "--output-junit", "out.xml", "--resource-spec-file", write(tmp_path / "gpus.json", gpus)
    subprocess.run([build_tool_path("ctest"), *flags], cwd=tmp_path, capture_output=True)
    found = dict(verdicts(read_junit(tmp_path / "out.xml", "id")))
    listed = (tmp_path / "Testing/Temporary/LastTestsFailed.log").read_text().split()
    failed = {line.partition(":")[2]: "failed" for line in listed}
    assert len(failed) == 6
    green = {"passes": "passed", "skips": "skipped", "says_skip": "skipped", "off": "disabled"}
    assert found == green | failed


def test_the_reason_for_another_tools_skip_decides_nothing(read):
    cell = read("""
        <testsuite name="s">
          <testcase name="a"><skipped type="pytest.skip" message="Required Files Missing"/></testcase>
          <testcase name="b" classname="s" status="notrun"><skipped message="later"/></testcase>
          <testcase name="c" status="run" result="skipped"/>
        </testsuite>""")  # noqa: E501
    assert {test.verdict for test in cell.tests} == {"skipped"}


MAY_FAIL = '<skipped message="TEST_CASE tagged with !mayfail"/>'
CHECK = '<failure type="CHECK">CHECK( 1 == 2 )</failure>'
WARNING = '<failure type="WARN_EQ">WARN_EQ( 1, 2 ) is NOT correct!</failure>'
BOOSTS = '<failure message="failure" type="assertion error">ASSERTION FAILURE:</failure>'
MARKED = f"{BOOSTS}<system-err>Failures detected in:</system-err>"


@pytest.mark.parametrize(
    ("counted", "cases", "expected"),
    [
        (0, [MAY_FAIL + CHECK, f"{MAY_FAIL}<error>thrown</error>"], ["expected-failure"] * 2),
        (0, [f"{MAY_FAIL}<error>FAILED:\nSIGSEGV - Segmentation violation</error>"], ["failed"]),
        (1, [MAY_FAIL + CHECK, ""], ["expected-failure", "passed", "failed"]),
        (1, [f'<skipped message="no device"/>{CHECK}'], ["failed"]),
        (2, [WARNING * 2], ["passed"]),
        (2, [WARNING + CHECK], ["failed"]),
        (2, [WARNING], ["passed", "failed"]),
        (0, ['<failure type="WARN">a lint</failure>'], ["failed"]),
        (1, [BOOSTS, MARKED], ["expected-failure", "failed"]),
        (0, [MARKED], ["failed"]),
        (1, [BOOSTS], ["failed"]),
    ],
)
def test_failures_that_catch2_doctest_and_boost_let_pass(read, counted, cases, expected):
    body = "".join(f'<testcase name="a" assertions="1">{each}</testcase>' for each in cases)
    cell = read(f'<testsuite failures="{counted}">{body}</testsuite>')
    assert [test.verdict for test in cell.tests] == expected
    assert cell.status == ("failed" if "failed" in expected else "passed")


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
