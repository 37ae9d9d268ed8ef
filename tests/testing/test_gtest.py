from xml.etree import ElementTree

from support import FIXTURES, run


def test_every_case_gets_its_true_verdict(tmp_path):
    source = FIXTURES / "unruly"
    result = run(tmp_path, "--source", source, "--timeout", 5, GTEST_FILTER="None", GTEST_REPEAT=0)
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
    assert not (tmp_path / "work/host-cxxdefault-cpu/benchmark.ran").exists()
    assert any("benchmark" in note for note in result.cell["notes"])

    # What a test prints stays text.
    junit = ElementTree.parse(result.folder / "junit.xml")
    assert "café <b>]]> \\x1b" in junit.find(".//testcase[@name='Case.Fails']/failure").text
    assert "::error::forged" in result.output
    assert "\x1b" not in result.output
    assert not any(line.lstrip().startswith("::") for line in result.output.splitlines())


def test_a_sanitizer_cell_is_really_sanitized(tmp_path):
    axes = ["--axis", "sanitizer=none", "--axis", "sanitizer=undefined", "--compiler", "clang19"]
    result = run(tmp_path, "--source", FIXTURES / "calc", *axes, CALC_OVERFLOW=1)
    assert [cell["status"] for cell in result.cells.values()] == ["passed", "failed"]
    assert "signed integer overflow" in result.output


def test_rules_set_the_environment_and_a_launcher(tmp_path, matrix_file):
    rule = "[[tests]]\nwhen = { case = '*Complaint' }\nenv = { CALC_COMPLAINT = 'by rule' }"
    result = run(tmp_path, matrix_file(rule))
    assert "by rule" in result.tests["calc_test", "Calc.HasNoComplaint"]["message"]

    result = run(tmp_path, matrix_file("[[tests]]\nlauncher = ['env', 'CALC_COMPLAINT=launched']"))
    assert result.verdicts == {("calc_test", None): "failed"}
    assert "launched" in result.tests["calc_test", None]["output"]
