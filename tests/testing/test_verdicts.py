"""Every case gets exactly one true verdict, whatever its binary does."""

import pytest

from scripted import Prebuilt, Scripted, by_case
from support import is_gone

WIDTHS = pytest.mark.parametrize("jobs", [("-j", 1), ("-j", 4, "--split")], ids=["whole", "split"])


@WIDTHS
def test_a_process_that_ends_costs_only_the_case_that_it_was_in(tmp_path, jobs):
    cases = {
        "Fails": ("fail", "failed"),
        "Skips": ("skip", "skipped"),
        "Segfaults": ("segv", "crashed"),
        "Reads": ("read", "passed"),
        "Aborts": ("abort", "crashed"),
        "Quits": ("forge S.Quits exit 0", "crashed"),
        "Forges": ("forge S.Last succeed", "passed"),
        "Vanishes": ("_exit 0", "crashed"),
        "Hangs": ("hang", "timed-out"),
        "Dies": ("reexecutes dies", "passed"),
        "Forks": ("fork-runs-on", "passed"),
        "AfterTheFork": ("segv", "crashed"),
        "ClosesAll": ("close-all", "passed"),
        "Last": ("fail", "failed"),
    }
    script = "\n".join(f"S.{name} {action}" for name, (action, _) in cases.items())
    result = Prebuilt(tmp_path, t=script).run(*jobs, "--timeout", 2, "--confirm-budget", 0)
    assert by_case(result) == {f"S.{name}": verdict for name, (_, verdict) in cases.items()}
    assert result.tests["t", "S.Segfaults"]["message"].startswith("SIGSEGV")


@WIDTHS
def test_failures_outside_the_cases_are_red(tmp_path, jobs):
    two = "A.One\nA.Two\nB.One\n"
    result = Prebuilt(
        tmp_path,
        set_up_fails=two + "@A fail",
        set_up_skips=two + "@A skip",
        set_up_crashes=two + "@A segv",
        tear_down_fails=two + "@/A fail",
        tear_down_quits=two + "@/A exit 0",
        world_fails=two + "@environment fail",
        world_skips=two + "@environment skip",
        world_crashes=two + "@environment abort",
        world_fails_late=two + "@/environment fail",
        aborts_at_exit=two + "@main abort-at-exit",
        aborts_after_any=two + "@environment abort-at-exit",
        one_spoils_the_exit="A.One\nA.Two exit-23-at-exit\nB.One",
        succeeds=two + "@A succeed\n@/environment succeed",
    ).run(*jobs)
    found = {}
    for (binary, _), verdict in result.verdicts.items():
        found[binary] = f"{found.get(binary, '')} {verdict}".strip()
    # GoogleTest 1.12 runs a suite's cases after its set-up has asked to skip them.
    assert found.pop("set_up_skips") in ("skipped skipped passed", "passed passed passed")
    assert found == {
        "set_up_fails": "failed failed passed",
        "set_up_crashes": "crashed crashed passed",
        "tear_down_fails": "passed passed passed failed",
        "tear_down_quits": "passed passed passed crashed",
        "world_fails": "failed failed failed",
        "world_skips": "skipped skipped skipped",
        "world_crashes": "crashed crashed crashed",
        "world_fails_late": "passed passed passed failed",
        "aborts_at_exit": "passed passed passed crashed",
        "aborts_after_any": "passed passed passed crashed",
        "one_spoils_the_exit": "passed failed passed",
        "succeeds": "passed passed passed",
    }
    assert not any(test["unconfirmed"] for test in result.tests.values())


@WIDTHS
def test_a_custom_main_changes_no_verdict(tmp_path, jobs):
    mixed = "S.Passes\nS.Skips skip\nS.Fails fail\nS.SkipsToo skip\n"
    result = Prebuilt(
        tmp_path,
        drops_status=mixed + "@/main exit 0",
        no_report=mixed + "@running no-report",
        own_report=mixed + f"S.DISABLED_Off\n@main print Banner. reports-to xml:{tmp_path}/own.xml",
        own_filter=mixed + "S.Crashes segv\nS.After\nLeft.Out fail\n@main filter S.*",
        gives_up=mixed + "@running exit 0",
        gives_up_at_once=mixed + "@main _exit 0",
        unlistable=mixed + "@listing abort\n@/main exit 0",
        slow_unlistable="S.A sleep 900\nS.B sleep 900\nS.C sleep 900\n@listing abort",
    ).run(*jobs, "--timeout", 2)
    usual = {"S.Passes": "passed", "S.Skips": "skipped", "S.Fails": "failed"}
    usual["S.SkipsToo"] = "skipped"
    expected = {
        "drops_status": usual,
        "no_report": usual,
        "own_report": {**usual, "S.DISABLED_Off": "disabled"},
        "own_filter": {**usual, "S.Crashes": "crashed", "S.After": "passed"},
        "gives_up": dict.fromkeys(usual, "skipped"),
        "gives_up_at_once": {None: "skipped"},
        "unlistable": {None: "failed"},
        "slow_unlistable": {None: "passed"},
    }
    assert result.verdicts == {(b, c): v for b, cases in expected.items() for c, v in cases.items()}
    assert "S.Fails" in result.tests["unlistable", None]["message"]


def test_output_is_kept_per_case_with_its_head_and_tail(tmp_path):
    script = "S.Before print before\nS.Floods flood fail\nS.Quiet\nS.After print after"
    tests = Prebuilt(tmp_path, t=script).run("-j", 1).tests
    outputs = {case: test["output"] for (_, case), test in tests.items()}
    flood = outputs.pop("S.Floods")
    assert outputs == {"S.Before": "before\n", "S.Quiet": "", "S.After": "after\n"}
    assert flood.startswith("first line\n")
    assert "bytes cut]" in flood
    assert "\nlast line\n" in flood
    assert len(flood) < 70_000


def test_no_process_outlives_the_run(tmp_path):
    cmake = """add_test(NAME plain COMMAND sh -c "sleep 600 & echo $! > $SCRIPTS/child")"""
    scripted = Prebuilt(tmp_path, cmake, t="S.Leaves daemon daemon")
    assert scripted.run().code == 0
    assert all(is_gone(int((scripted.scripts / name).read_text())) for name in ("daemon", "child"))


@pytest.mark.parametrize(
    ("sanitizer", "action", "verdict", "report"),
    [
        ("address", "leak", "failed", "leaked"),
        ("address", "overrun", "crashed", "heap-buffer-overflow"),
    ],
)
def test_a_sanitizer_report_belongs_to_its_case(tmp_path, sanitizer, action, verdict, report):
    script = f"S.Before\nS.Guilty {action}\nS.Fails fail\nS.Crashes segv\nS.After"
    result = Scripted(tmp_path, t=script).run("-j", 1, "--axis", f"sanitizer={sanitizer}")
    assert by_case(result) == {
        "S.Before": "passed",
        "S.Guilty": verdict,
        "S.Fails": "failed",
        "S.Crashes": "crashed",
        "S.After": "passed",
    }
    assert report in result.tests["t", "S.Guilty"]["message"]


def test_a_report_fails_its_case_though_the_sanitizer_goes_on(tmp_path):
    before = "add_compile_options(-fsanitize=undefined)\nadd_link_options(-fsanitize=undefined)"
    scripted = Scripted(tmp_path, before=before, t="S.Clean\nS.Guilty overflow")
    result = scripted.run(UBSAN_OPTIONS="halt_on_error=0")
    assert by_case(result) == {"S.Clean": "passed", "S.Guilty": "failed"}


@pytest.mark.slow
def test_a_projects_own_sanitizer_may_not_report_and_go_on(tmp_path):
    before = "add_compile_options(-fsanitize=undefined)\nadd_link_options(-fsanitize=undefined)"
    script = "S.First overflow\nS.Clean\nS.Second overflow"
    result = Scripted(tmp_path, before=before, t=script).run("-j", 1)
    assert by_case(result) == {"S.First": "crashed", "S.Clean": "passed", "S.Second": "crashed"}
    assert "signed integer overflow" in result.tests["t", "S.Second"]["message"]


def test_two_cases_of_one_name_get_the_worse_verdict(tmp_path):
    result = Prebuilt(tmp_path, t="S.Twin fail\nS.Other\nS.Twin\nS.Again\nS.Again").run("-j", 1)
    assert by_case(result) == {"S.Twin": "failed", "S.Other": "passed", "S.Again": "passed"}
