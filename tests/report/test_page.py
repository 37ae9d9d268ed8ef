"""The page, in headless Chromium."""

import re
import shlex

import pytest

from harness.model.changes import PastCell, PastRun, RunChange, RunChanges
from harness.model.results import (
    CellResult,
    CellStatus,
    CompilerDiagnostic,
    GpuDevice,
    ResourceWait,
    SourceRevision,
    StageSpan,
    Toolchain,
    Verdict,
)
from harness.report.analysis.evidence import reproduce_command
from records import case, cell, run_of
from runs import Cell, Nights
from support import harness, needs_posix, project, run, write

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

OLD = case("Ir.Old", "failed", "/src/fuser/t.cpp:7\nExpected: 1")
CRASH = case("Ir.Fold[*]", "crashed", "SIGSEGV", output="folding\n", seconds=4.0)
FOLDS, PRINTS = case("Ir.Fold[*]"), case("Codegen.Prints", binary="test_codegen", seconds=1.5)
CHANGES = RunChanges(
    since=1_799_913_600.0,
    new_failures=(
        RunChange(cell="clang19-cxx20-cpu", binary="test_ir", case=CRASH.case, after="crashed"),
    ),
    vanished=(
        RunChange(cell="gcc13-cxx17-cpu", binary="test_ir", case="Ir.Gone", before="passed"),
    ),
)
NIGHT = run_of(
    cell("gcc13-cxx17-cpu", FOLDS, OLD, PRINTS),
    cell("gcc13-cxx20-cpu", PRINTS, OLD, FOLDS),
    cell("gcc13-cxx23-cpu", status="excluded", reason="no <expected>"),
    cell("clang19-cxx20-cpu", CRASH, case("Ir.Old", "skipped", "not today")),
    cell("clang19-cxx23-cpu", case(None, binary="lint")),
    changes=CHANGES,
)


def titles(page):
    return page.locator("#view summary h3")


def rows(page):
    return page.locator("#view tbody tr td:first-child")


def signs(strip):
    return [sign.get_attribute("title").split(": ")[-1] for sign in strip.locator(".sign").all()]


def test_each_cause_is_there_once_and_the_new_one_first(page_of):
    page = page_of(NIGHT)
    expect(page.locator("h1")).to_have_text("Failed 3 of 5 cells red")
    expect(titles(page)).to_have_text(["Ir.Fold[*]", "Ir.Old"])
    new, old = page.locator("#view .card > summary").all_inner_texts()
    assert new.startswith("new") and "only with compiler clang19" in new
    assert old.startswith("not new") and "failed in 2 cells" in old and "t.cpp:7" in old
    assert "only with" not in old  # Clang's cells did not run it, and so do not clear clang.
    page.get_by_role("link", name="1 vanished").click()
    expect(rows(page)).to_have_text(["test_ir Ir.Gone"])


def test_axes_are_named_only_if_they_account_for_every_cell(page_of):
    def summary(*red):
        ids = [f"gcc{n}-cxx{std}-cpu" for n in (13, 14) for std in (17, 20)]
        cells = (cell(id, OLD if n in red else case(OLD.case)) for n, id in enumerate(ids))
        return page_of(run_of(*cells)).locator("#view .card > summary b").text_content()

    assert summary(3) == "only with compiler gcc14; std 20"
    assert summary(0, 3) == ""


def test_the_button_copies_the_command(page_of):
    page = page_of(NIGHT, permissions=["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == reproduce_command(NIGHT, NIGHT.cells[3], CRASH)


def test_search_by_text_verdict_and_cell_is_kept_in_the_url(page_of):
    page = page_of(NIGHT)
    page.keyboard.type("/TEST_IR fold[")
    expect(rows(page)).to_have_text(["test_ir Ir.Fold[*] new"])
    page.get_by_role("searchbox").fill("")
    expect(rows(page)).to_have_count(4)
    page.get_by_label("Verdict").select_option("passed")
    page.locator("#by-cell").select_option("gcc13-cxx20-cpu")
    page.reload()
    expect(rows(page)).to_have_text(["test_ir Ir.Fold[*]", "test_codegen Codegen.Prints"])
    page.go_back()
    expect(titles(page)).to_have_count(2)


def test_arrows_move_in_the_grid_and_pass_over_its_holes(page_of):
    page = page_of(NIGHT)
    page.locator(".tile[tabindex='0']").focus()
    for key in ("ArrowDown", "ArrowRight", "ArrowDown", "ArrowLeft", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#view h2").first).to_have_text("clang19-cxx23-cpu ✓ passed")
    expect(page.locator(".tile[aria-current]")).to_be_focused()


def test_a_case_across_cells_and_past_runs(page_of):
    def night(**verdicts):
        cases = tuple(("test_ir", f"Ir.{name}") for name in verdicts)
        codes = bytes([*Verdict].index(each) for each in verdicts.values())
        cells = {"gcc13-cxx20-cpu": PastCell(status="failed", cases=cases, verdicts=codes)}
        cells["gcc13-cxx17-cpu"] = PastCell(status="failed", cases=cases[:1], verdicts=b"\0")
        return PastRun(started=1.0, commit=None, cells=cells)

    past = [night(Gone="crashed"), night(Gone="passed", Old="flaky"), night(Old="timed-out")]
    page = page_of(NIGHT, "#view=case&binary=test_ir&case=Ir.Old", past)
    expect(titles(page)).to_have_text(["gcc13-cxx17-cpu", "gcc13-cxx20-cpu", "clang19-cxx20-cpu"])
    assert [signs(strip) for strip in page.locator(".strip").all()] == [
        ["no result", "no result", "passed", "failed"],
        ["no result", "flaky", "timed-out", "failed"],
        ["no result", "no result", "no result", "skipped"],
    ]
    titles(page).last.click()
    expect(page.locator("#view pre").last).to_have_text("not today")


def test_diagnostics_are_grouped_by_line(page_of):
    def said(id, *lines):
        found = (
            CompilerDiagnostic(severity=s, file="/src/fuser/a.cpp", line=n, message=id)
            for s, n in lines
        )
        return cell(id, diagnostics=tuple(found))

    gcc, clang = "gcc13-cxx20-cpu", "clang19-cxx20-cpu"
    new = RunChange(cell=clang, message="/src/fuser/a.cpp:5: unused")
    cells = said(gcc, ("warning", 3), ("error", 9)), said(clang, ("warning", 5), ("error", 9))
    page = page_of(
        run_of(*cells, changes=RunChanges(since=1, new_warnings=(new,))), "#view=diagnostics"
    )
    expect(page.locator("#view summary")).to_have_text(
        [f"error{gcc}a.cpp:9in 2 cells", f"warningnew{clang}a.cpp:5in 1 cell", re.compile(":3in 1")]
    )
    expect(page.locator("#view pre")).to_have_text([gcc, clang])


def test_the_timeline_is_to_scale_and_the_slowest_come_first(page_of):
    stages = (
        StageSpan(stage="build", start=10, seconds=20),
        StageSpan(stage="test", start=30, seconds=10),
    )
    timed = cell("gcc13-cxx20-cpu", PRINTS, CRASH, stages=stages, compiled={"a.o": 1, "b.o": 9})
    page = page_of(run_of(timed), "#view=time")
    track, build = (page.locator(each).last.bounding_box() for each in (".track", ".span.blue"))
    assert (build["x"] - track["x"]) / track["width"] == pytest.approx(0.25, abs=0.01)
    assert build["width"] / track["width"] == pytest.approx(0.5, abs=0.01)
    names = [text.split()[-1] for text in rows(page).all_inner_texts()]
    assert names == ["b.o", "a.o", "test_ir", "test_codegen", CRASH.case, PRINTS.case]


def test_waiting_for_cores_is_drawn_and_counted_apart_from_work(page_of):
    waits = ResourceWait(start=1, seconds=50), ResourceWait(start=52, seconds=48)
    waiting = cell(
        "gcc13-cxx20-cpu", stages=(StageSpan(stage="test", start=0, seconds=100, waits=waits),)
    )
    page = page_of(run_of(waiting), "#view=time")
    expect(page.locator("#view .tag")).to_have_text(["test 2.0 s", "waiting for cores 1.6 min"])
    width = page.locator(".track").last.bounding_box()["width"]
    drawn = [each.bounding_box()["width"] / width for each in page.locator(".span.waiting").all()]
    assert drawn == pytest.approx([0.5, 0.48], abs=0.01)
    page.locator(".timeline a").click()
    expect(page.locator("#view dl")).to_contain_text("test 2.0 swaiting for cores 1.6 min")


def test_an_empty_list_speaks_only_of_its_filter(page_of):
    page = page_of(NIGHT, "#view=changes&list=fixed")
    expect(page.locator("#view h2")).to_have_text("0 fixed")
    expect(page.get_by_role("link", name="1 new failure")).to_be_visible()
    assert "no change" not in page.locator("#view").inner_text().lower()
    page.get_by_role("searchbox").fill("nothing")
    expect(page.locator("#view")).to_contain_text("No case matches")


def test_back_returns_to_the_readers_place(page_of, tmp_path):
    failures = (case(f"S.c{n}", "failed", f"a.cpp:{n + 1}\nno {n}") for n in range(60))
    log = write(tmp_path / "junit.xml", "<testsuites/>")
    page = page_of(run_of(cell("gcc13-cxx20-cpu", *failures)))
    cards, box = page.locator("#view details.card"), page.get_by_role("searchbox")
    titles(page).first.click()
    page.get_by_role("button", name="Show more").click()
    titles(page).nth(40).click()
    link = cards.nth(40).get_by_role("link", name="S.c40")
    link.scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    assert scrolled > 1000

    def go_back():
        page.go_back()
        expect(page.locator("#view[aria-busy=false] details.card[open] h3")).to_have_text(["S.c40"])
        expect(link).to_be_in_viewport()
        assert (page.evaluate("scrollY"), box.input_value()) == (scrolled, "")

    link.click()
    expect(titles(page)).to_have_text(["gcc13-cxx20-cpu"])
    go_back()
    page.goto(log.as_uri())
    go_back()
    page.evaluate("document.querySelector('input').focus({preventScroll: true})")
    page.keyboard.type("c17")
    expect(rows(page)).to_have_text(["test_ir S.c17"])
    page.go_back()
    expect(page.locator("#view details.card[open] h3")).to_have_text(["S.c40"])
    expect(box).to_have_value("")
    page.go_forward()
    expect(rows(page)).to_have_text(["test_ir S.c17"])
    expect(box).to_have_value("c17")


def test_an_unavailable_cell_has_a_past_and_is_in_that_of_later_runs(browse, tmp_path):
    night, absent = Nights(tmp_path), Cell(status="unavailable")
    for today in ("a=passed", absent, absent, "a=failed"):
        night({"c": today, "other": "a=passed"})
    page = browse(tmp_path / "run3/index.html", "#view=cell&cell=c")
    assert signs(page.locator(".strip")) == ["passed", "unavailable", "unavailable"]
    page = browse(tmp_path / "run4/index.html", "#view=case&binary=t&case=a")
    assert signs(page.locator(".strip").first) == ["passed", *["unavailable"] * 2, "failed"]


def test_text_stays_text_in_every_view(page_of):
    odd = "</script><script>alert(1)</script><!--<img src=x onerror=alert(2)>\0\x1b\u202e\udc80\"'"
    shown = odd.encode("unicode_escape").decode()
    failure = case(odd, "failed", f"{odd}\n{odd}", binary=odd, output=odd)
    change = RunChange(cell=odd, binary=odd, case=odd, before=odd, after=odd, message=odd)
    strange = cell(
        "gcc13-cxx20-cpu",
        failure,
        axes={"compiler": odd, "std": odd, "backend": odd},
        reason=odd,
        notes=(odd,),
        log=odd,
        machines=(odd,),
        toolchain=Toolchain(compiler=odd, version=odd),
        devices=(GpuDevice(name=odd, uuid=odd, driver=odd),),
        status="build-failed",
        never_ran=(odd,),
        stages=(StageSpan(stage=odd, start=0, seconds=1),),
        compiled={odd: 1.0},
        diagnostics=(
            CompilerDiagnostic(severity=odd, file=odd, line=1, message=odd, flag=odd, text=odd),
        ),
    )
    foreign = CellResult(id=odd, axes={}, status=CellStatus.FAILED, tests=(failure,))
    changes = RunChanges(since=1, commit=odd, new_failures=(change,), toolchains=(change,))
    source = SourceRevision(path=f"/{odd}", commit=odd)
    page = page_of(run_of(strange, foreign, errors=(odd,), changes=changes, source=source))
    views = ["td .tile", ".loose .tile", "dd a:has(.dim)", *(f"nav a >> nth={n}" for n in range(5))]
    for link in views:
        before = page.query_selector("#view > div")
        page.locator(link).first.click()
        before.wait_for_element_state("hidden")
        expect(page.locator("#view")).to_contain_text(shown)
        assert not re.search("[\0\x1b\u202e\ufffd]", page.locator("body").inner_text())
        assert page.locator("img, script:not([type])").count() == 0
    expect(page.locator(".error")).to_have_text(f"Error: {shown}")


def test_a_cell_from_foreign_junit_has_no_command(page_of):
    foreign = cell("py-cxx0-unit", OLD, axes={}, toolchain=None)
    page = page_of(run_of(foreign))
    page.locator(".loose .tile").click()
    expect(page.locator("#view h2").first).to_contain_text("py-cxx0-unit")
    expect(page.locator("#view pre")).to_have_text("t.cpp:7\nExpected: 1")


def test_without_scripts_it_still_says_what_broke(page_of):
    page = page_of(NIGHT, java_script_enabled=False)
    assert page.locator(".tile:visible").count() == len(NIGHT.cells)
    text = page.locator("main").inner_text()
    assert "crashed (SIGSEGV) in test_ir Ir.Fold[*]" in text
    assert "-k clang19-cxx20-cpu" in text


def test_it_follows_the_dark_scheme_and_fits_a_phone(page_of):
    page = page_of(NIGHT, color_scheme="dark", viewport={"width": 360, "height": 700})
    red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    assert page.evaluate(red) < 50
    page.get_by_role("button", name="Light or dark").click()
    assert page.evaluate(red) > 200
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_half_a_million_results_make_a_small_page(page_of, tmp_path):
    loud = "x" * 60_000
    passes = [case(f"S.c{n}") for n in range(2500)]
    failures = [
        case(f"S.c{n}", "failed", f"a.cpp:{n % 40}\nno {n}", output=loud) for n in range(500)
    ]
    cells = (cell(f"gcc{n}-cxx20-cpu", *failures, *passes[500:]) for n in range(200))
    page = page_of(run_of(*cells))
    assert (tmp_path / "index.html").stat().st_size < 5_000_000
    expect(page.locator("#view h2")).to_have_text(["40 causes of failure", "500,000 results"])
    assert page.locator("main *").count() < 3000
    page.get_by_role("searchbox").fill("S.c49")
    expect(page.get_by_role("status")).to_have_text("11 of 2,500 cases")
    rows(page).get_by_text("S.c499").click()
    for _ in range(3):
        page.get_by_role("button", name="Show more").click()
    titles(page).get_by_text("gcc199-cxx20-cpu").click()
    expect(page.locator("details.card").last).to_contain_text("no 499")


@needs_posix("gcc's flags and diagnostics")
def test_a_real_red_run(tmp_path, browse):
    source = project(
        tmp_path / "source",
        """
        add_executable(new new.cpp)
        add_executable(sum sum.cpp)
        add_test(NAME sum COMMAND sum)
        """,
        new="int main() {\n  auto one = [](auto x) { return x; };\n  return one(0);\n}\n",
        sum='#include <cstdio>\nint main() { std::puts("<b>2 + 2 = 5</b>"); return 1; }\n',
    )
    matrix = write(tmp_path / "matrix.toml", "[project]\nsource = 'source'\n[axes]\nstd = [11, 17]")
    finished = run(tmp_path, matrix)
    moved = finished.directory.rename(tmp_path / "moved #1")
    page = browse(moved / "index.html")
    expect(page.locator("header")).to_contain_text("exit code 1")
    build, test = page.locator("#view details.card").all()
    expect(build).to_contain_text("build-failed in 1 cellonly with std 11new.cpp:2")
    test.click()
    expect(test).to_contain_text("failed in 2 cells")
    expect(test).to_contain_text("<b>2 + 2 = 5</b>")
    command, debug = map(shlex.split, test.locator(".command pre").all_inner_texts())
    assert debug[:2] + debug[-5:-2] == ["harness", "shell", "--case", command[-1], "--"]
    again = harness(*command[1:], "--report", tmp_path / "again", cwd=source)
    assert "1 case: 1 failed" in again.stdout
    assert build.get_by_role("link", name="build.log").evaluate("a => a.href") == (
        (moved / "logs/host-cxx11-cpu/build.log").as_uri()
    )


@needs_posix("gcc's flags and diagnostics")
def test_the_first_cause_is_the_terminals_and_its_command_works_elsewhere(tmp_path, browse, gcc):
    home, elsewhere = tmp_path / "my home", tmp_path / "elsewhere"
    body = """
        add_executable(labels labels.cpp)
        add_executable(unasked EXCLUDE_FROM_ALL labels.cpp)
        target_compile_options(labels PRIVATE -Wall -Werror)
        add_test(NAME labelling COMMAND labels)
    """
    labels = 'static const char* label = u8"x";\n#include "a.h"\nint main() { return lost; }\n'
    write(project(home / "source", body, labels=labels) / "a.h", "int early = missing;")
    flags = "--source", "source", "--compiler", "gcc", "--std", 20, "--work", "work"
    first = harness("run", *flags, "--report", "run", cwd=home)
    line, cause = re.search(r"\| (.*?: error: (.*) \[-fpermissive\])", first.stdout).groups()
    assert "  never ran: labelling\n  not built: labels\n" in first.stdout

    page = browse(home / "run/index.html", permissions=["clipboard-read", "clipboard-write"])
    expect(titles(page).first).to_have_text(cause)
    expect(page.locator("#view dl").first).to_contain_text("Never ranlabellingNot builtlabels")
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    program, *command = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    page.get_by_role("link", name="Diagnostics").click()
    expect(page.locator("#view summary", has_text="-fpermissive")).to_be_visible()
    expect(titles(page).first).to_have_text(cause)

    elsewhere.mkdir()
    again = harness(*command, cwd=elsewhere)
    assert (program, again.returncode, line in again.stdout) == ("harness", 1, True)
    assert (elsewhere / re.search("report: (.*)", again.stdout)[1]).is_file()


def test_a_change_in_several_cells_counts_once(page_of):
    cells = [cell(f"gcc{n}-cxx20-cpu") for n in (13, 14)]
    warnings = tuple(RunChange(cell=c.id, message=f"a.cpp:5: unused in {c.id}") for c in cells)
    changes = RunChanges(since=1, new_warnings=warnings)
    page = page_of(run_of(*cells, changes=changes), "#view=changes")
    assert page.locator("#view h2").all_inner_texts() == ["1 new warning"]
    assert page.locator("#view tbody a").all_inner_texts() == [each.id for each in cells]
