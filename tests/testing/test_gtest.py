from xml.etree import ElementTree

from support import FIXTURES, project, run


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
    assert "launched" in result.tests["calc_test", "Calc.HasNoComplaint"]["message"]


def test_a_binary_that_runs_whole_cannot_pass_by_accident(tmp_path, matrix_file):
    body = """
        find_package(GTest REQUIRED)
        include(GoogleTest)
        add_library(cases OBJECT cases.cpp)
        link_libraries(cases GTest::gtest_main)
        target_link_libraries(cases GTest::gtest)
        add_executable(whole)
        add_executable(launched)
        add_test(NAME quits COMMAND whole --gtest_filter=Case.*)
        add_test(NAME passes COMMAND whole --gtest_filter=Case.Passes)
        set_tests_properties(quits passes PROPERTIES FAIL_REGULAR_EXPRESSION Sanitizer)
        add_test(NAME empty COMMAND whole --gtest_filter=Typo.*)
        gtest_discover_tests(launched DISCOVERY_TIMEOUT 60)
    """
    cases = """
        #include <gtest/gtest.h>
        TEST(Case, Passes) {}
        TEST(Case, Skips) { GTEST_SKIP(); }
        TEST(Case, Quits) { std::exit(0); }
        struct Broken : testing::Test { static void SetUpTestSuite() { FAIL(); } };
        TEST_F(Broken, NeverStarts) {}
    """
    rule = "[[tests]]\nwhen = { binary = 'launched' }\nlauncher = 'env'"
    result = run(tmp_path, matrix_file(rule, project(tmp_path / "source", body, cases=cases)))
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
    body = """
        find_package(GTest REQUIRED)
        add_executable(t t.cpp)
        target_link_libraries(t GTest::gtest)
        add_test(NAME by_case COMMAND t)
        add_test(NAME whole COMMAND t)
        set_tests_properties(whole PROPERTIES FAIL_REGULAR_EXPRESSION never)
    """
    main = """
        #include <gtest/gtest.h>
        TEST(A, B) {}
        int main(int argc, char** argv) {
          testing::InitGoogleTest(&argc, argv);
          int code = RUN_ALL_TESTS();
          SUCCEED();
          return code;
        }
    """
    result = run(tmp_path, "--source", project(tmp_path / "source", body, t=main))
    assert result.verdicts == {("by_case", "A.B"): "passed", ("whole", None): "passed"}
