"""The `args` and `skip` of test rules."""

from support import project, run

BODY = r"""
    find_package(GTest REQUIRED)
    include(GoogleTest)
    add_compile_options(-O0)
    add_library(cases OBJECT cases.cpp)
    target_link_libraries(cases GTest::gtest)
    foreach(name whole discovered)
      add_executable(${name})
      target_link_libraries(${name} cases)
    endforeach()
    add_test(NAME whole COMMAND whole)
    gtest_discover_tests(discovered)
    add_test(NAME plain COMMAND sh -c [[test "$*" = "first two words"]] name first)
    add_test(NAME dangerous COMMAND touch dangerous.ran)
"""
CASES = """
    #include <gtest/gtest.h>
    #include <fstream>
    static std::string word;
    TEST(A, HasWord) { EXPECT_EQ(word, "later"); }
    TEST(A, Slow) { std::ofstream("slow.ran") << 1; }
    TEST(A, SlowButWanted) {}
    int main(int argc, char** argv) {
      testing::InitGoogleTest(&argc, argv);
      word = argc == 2 ? argv[1] : "";
      return RUN_ALL_TESTS();
    }
"""
RULES = """
[[tests]]
args = ["earlier"]
[[tests]]
args = ["later"]
[[tests]]
when = { binary = "plain" }
args = ["two words"]
[[tests]]
when = { binary = "dangerous" }
skip = "it formats the disk"
[[tests]]
when = { case = "A.Slow*" }
skip = "it takes a day"
[[tests]]
when = { case = "*Wanted" }
skip = false
"""


def test_args_reach_every_kind_of_test_and_what_is_skipped_does_not_run(tmp_path, matrix_file):
    source = project(tmp_path / "source", BODY, cases=CASES)
    cases = {"A.HasWord": "passed", "A.Slow": "skipped", "A.SlowButWanted": "passed"}
    expected = {(b, case): v for b in ("whole", "discovered") for case, v in cases.items()}
    expected |= {("plain", None): "passed", ("dangerous", None): "skipped"}
    for flags in ([], ["--split"]):
        result = run(tmp_path, matrix_file(RULES, source), *flags)
        assert (result.code, result.verdicts) == (0, expected), result.output
        assert result.tests["whole", "A.Slow"]["message"] == "skipped by a rule: it takes a day"
        assert list((tmp_path / "work").rglob("*.ran")) == []

    result = run(tmp_path, matrix_file("[[tests]]\nskip = true", source))
    assert (result.cell["status"], set(result.verdicts.values())) == ("built", {"skipped"})
