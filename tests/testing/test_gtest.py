from xml.etree import ElementTree

from scripted import Prebuilt, Scripted
from support import FIXTURES, run


def test_every_case_gets_its_true_verdict(tmp_path):
    source = FIXTURES / "unruly"
    result = run(tmp_path, "--source", source, "--timeout", 2, GTEST_FILTER="None", GTEST_REPEAT=0)
    assert result.verdicts == {
        ("cases", "Case.Passes"): "passed",
        ("cases", "Case.Fails"): "failed",
        ("cases", "Case.Skips"): "skipped",
        ("cases", "Case.DISABLED_Off"): "disabled",
        ("cases", "Case.Segfaults"): "crashed",
        ("cases", "Case.ExitsWithZero"): "crashed",
        ("cases", "Case.Hangs"): "timed-out",
        ("cases", "Broken.NeverStarts"): "failed",
        ("cases", "Typed/a-b:c.Fails"): "failed",
        ("environment_skips", "Shared.Case"): "skipped",
        ("environment_fails", "Shared.Case"): "failed",
        ("dies_before_main", None): "crashed",
    }
    assert result.tests["cases", "Case.Segfaults"]["message"] == "SIGSEGV"
    assert "reached" in result.tests["cases", "Typed/a-b:c.Fails"]["message"]

    # A program that only links gtest is mentioned, and never started.
    assert not (tmp_path / "work/host-cxxdefault-cpu/build/benchmark.ran").exists()
    assert any("benchmark" in note for note in result.cell["notes"])

    # What a test prints stays text.
    junit = ElementTree.parse(result.directory / "junit.xml")
    assert "café <b>]]> \\x1b" in junit.find(".//testcase[@name='Case.Fails']/failure").text
    assert "::error::forged" in result.output
    assert "\x1b" not in result.output
    assert not any(line.lstrip().startswith("::") for line in result.output.splitlines())


def test_a_sanitizer_cell_is_really_sanitized(tmp_path, sanitizing_clang):
    axes = ["--axis", "sanitizer=none", "--axis", "sanitizer=undefined"]
    axes += ["--compiler", sanitizing_clang["name"]]
    result = Scripted(tmp_path, t="S.Clean\nS.Overflows overflow").run(*axes)
    assert [cell["status"] for cell in result.cells.values()] == ["passed", "failed"]
    assert "signed integer overflow" in result.output


def test_rules_set_the_environment_and_a_launcher(tmp_path, matrix_file):
    rule = "[[tests]]\nwhen = { case = '*Complaint' }\nenv = { CALC_COMPLAINT = 'by rule' }"
    result = run(tmp_path, matrix_file(rule))
    assert "by rule" in result.tests["calc_test", "Calc.HasNoComplaint"]["message"]

    result = run(tmp_path, matrix_file("[[tests]]\nlauncher = ['env', 'CALC_COMPLAINT=launched']"))
    assert "launched" in result.tests["calc_test", "Calc.HasNoComplaint"]["message"]


def test_a_binary_that_runs_whole_cannot_pass_by_accident(tmp_path):
    cmake = """
        add_test(NAME quits COMMAND whole --gtest_filter=Case.*)
        add_test(NAME passes COMMAND whole --gtest_filter=Case.Passes)
        set_tests_properties(quits passes PROPERTIES FAIL_REGULAR_EXPRESSION Sanitizer)
        add_test(NAME empty COMMAND whole --gtest_filter=Typo.*)
        gtest_discover_tests(launched DISCOVERY_TIMEOUT 60)
    """
    cases = "Case.Passes\nCase.Skips skip\nCase.Quits exit 0\nBroken.NeverStarts\n@Broken fail"
    rule = "[[tests]]\nwhen = { binary = 'launched' }\nlauncher = 'env'"
    result = Prebuilt(tmp_path, cmake, register=False, whole=cases, launched=cases).run(rules=rule)
    assert result.verdicts == {
        ("quits", None): "crashed",
        ("passes", None): "passed",
        ("empty", None): "skipped",
        ("launched", "Case.Passes"): "passed",
        ("launched", "Case.Skips"): "skipped",
        ("launched", "Case.Quits"): "crashed",
        ("launched", "Broken.NeverStarts"): "failed",
    }
    assert "empty lists no case" in result.cell["notes"]


def test_an_assertion_after_the_last_case_does_not_crash_for_being_watched(tmp_path):
    cmake = """
        add_test(NAME by_case COMMAND t)
        add_test(NAME whole COMMAND t)
        set_tests_properties(whole PROPERTIES FAIL_REGULAR_EXPRESSION never)
    """
    result = Prebuilt(tmp_path, cmake, register=False, t="A.B\n@/main succeed").run()
    assert result.verdicts == {("by_case", "A.B"): "passed", ("whole", None): "passed"}
