import pytest

from support import FIXTURES, run

PASSES = 'passes, with "odd" <signs> & a star *'
VERDICTS = {
    PASSES: "passed",
    "fails": "failed",
    "segfaults": "crashed",
    "quits": "crashed",
    "hangs": "timed-out",
    "Scenario: story": "failed",
    "forks": "passed",
    "last": "passed",
}


@pytest.mark.parametrize(
    ("framework", "package", "skips"),
    [("Catch2", "catch2>=3", True), ("Catch2", "catch2<3", False), ("doctest", "doctest", True)],
)
def test_each_case_gets_its_verdict(tmp_path, installed, framework, package, skips):
    defines = ["-D", f"FRAMEWORK={framework}", "-D", f"CMAKE_PREFIX_PATH={installed(package)}"]
    limits = ["--timeout", 2, "--confirm-budget", 0, "-j", 3]
    result = run(tmp_path, "--source", FIXTURES / "others", *defines, *limits)

    def of(binary):
        return {case.strip(): v for (name, case), v in result.verdicts.items() if name == binary}

    assert of("whole") == VERDICTS | ({"skips": "skipped"} if skips else {})
    assert of("narrowed") == {PASSES: "passed", "last": "passed"}
    # doctest's discovery leaves out what is skipped.
    assert {**of("discovered"), "skips": None} == {**VERDICTS, "skips": None}
    assert "2 == 3" in result.tests["whole", "fails"]["message"]
    assert "its own words" in result.tests["whole", "fails"]["output"]
    assert result.tests["whole", "hangs"]["message"].startswith("no result after 2 s")
