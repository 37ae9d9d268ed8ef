"""The tags, keys, values and codes that stored files hold. A rename must not change any of them."""

import sqlite3
from contextlib import closing

from msgspec import inspect

from harness.coverage.counts import FileCounts
from harness.model.events import Event
from harness.model.results import NoCasesReason, Run
from harness.results.history.baseline import (
    FORBIDDEN,
    UNKNOWN,
    VERDICT_CODES,
    VERDICTS,
    CellBaseline,
    CellRunRecord,
)
from harness.results.history.coverage_totals import CoverageHistory
from harness.results.history.database import open_history
from harness.results.history.left_out_cells import ExcludedCellsHistory

JOURNAL = {
    "BuildFellShort": "at cell unbuilt never_ran",
    "DiagnosticsFound": "at cell diagnostics",
    "BuildFinished": "at cell diagnostics compiled kernels",
    "BuildFinished.kernels": "name architecture registers spill_bytes",
    "BuildFinished.diagnostics": "severity file line column message flag text",
    "BuildProgressed": "at cell done total",
    "CasesFinished": "at cell results provisional",
    "CasesFinished.results": (
        "binary case verdict seconds message cause output labels attempts unconfirmed forbidden "
        "fails_after stage"
    ),
    "CasesFinished.results.verdict": (
        "crashed disabled expected-failure failed flaky not-run passed skipped timed-out "
        "unexpected-pass"
    ),
    "CasesFinished.results.cause": "fixture interrupted no-device unregistered",
    "CasesFinished.results.attempts": "verdict seconds message output way",
    "CasesFinished.results.attempts.way": "alone batch whole",
    "CasesListed": "at cell binary cases afresh",
    "CellFinished": "at cell status reason log",
    "CellFinished.status": (
        "build-failed built configure-failed excluded failed interrupted mismatch passed ready "
        "unavailable"
    ),
    "CellPlanned": "at planned",
    "CellPlanned.planned": (
        "id axes toolchain status reason notes command below_default_minimum wants_coverage"
    ),
    "CellPlanned.planned.toolchain": (
        "compiler version cxx cc cuda nvcc sdk device_compiler installs"
    ),
    "CellReset": "at cell reason keeps_cases",
    "CellSent": "at cell machine",
    "Compared": "at changes fail_on_new coverage",
    "Compared.changes": (
        "since commit new_failures fixed still_failing newly_flaky vanished new_warnings "
        "new_spills slower_builds slower_cases toolchains unresolved first_seen"
    ),
    "Compared.changes.new_failures": "cell binary case before after message",
    "Compared.changes.new_spills": (
        "cell binary case before after message kernel architecture registers spill_bytes commits "
        "toolchains"
    ),
    "Compared.coverage": "points since commit lines covered",
    "CoverageMeasured": "at cell measurement",
    "CoverageMeasured.measurement": "artifact lines covered narrowed problem",
    "CoverageMerged": "at coverage",
    "CoverageMerged.coverage": "lines covered percent cells complete gaps change",
    "DevicesFound": "at cell devices",
    "DevicesFound.devices": "name uuid capability architecture driver",
    "HostFailed": "at message",
    "Inferred": "at cell inference",
    "Inferred.inference": "key value reason name",
    "InstallProgressed": "at name text finished",
    "KitKept": (
        "at cell home seal fingerprint targets checkpoint toolchain environment outside_data"
    ),
    "Noted": "at cell text",
    "PairCompared": "at pair fail_on_regression",
    "PairCompared.pair": (
        "old new base threshold skipped kernels kernels_compared benchmarks binaries "
        "binaries_compared compile_times notes errors"
    ),
    "PairCompared.pair.kernels": (
        "name architecture change registers spill_bytes shared_bytes instructions file diff origin "
        "succeeds"
    ),
    "PairCompared.pair.kernels.change": "added changed removed",
    "PairCompared.pair.kernels.origin": "first_bad_commit releases untried builds evidence",
    "PairCompared.pair.kernels.origin.releases": "last_good first_bad",
    "PairCompared.pair.kernels.succeeds": "name spill_bytes",
    "PairCompared.pair.benchmarks": "binary name ratio interval verdict rounds reason origin",
    "PairCompared.pair.benchmarks.verdict": "faster same slower unclear",
    "PairCompared.pair.binaries": "name change bytes symbols_added symbols_removed",
    "PairCompared.pair.compile_times": "object seconds reused",
    "RunFinished": "at signal failed_fast",
    "RunResumed": "at cells pause outputs",
    "RunStarted": (
        "at format source command jobs strict strict_needs_case build_only narrowed shard origin "
        "basis numbered_logs cells"
    ),
    "RunStarted.source": "path commit dirty",
    "RunStarted.shard": "number count whole places elsewhere",
    "RunStarted.origin": "folder matrix flags work history timeout",
    "RunStarted.basis": "matrix flags sources outputs",
    "SplitEstimated": "at cell saving",
    "StageStarted": "at cell stage",
    "Triaged": "at triage",
    "Triaged.triage": "complete findings",
    "Triaged.triage.findings": (
        "stage kind title message cells cases when condition file line kernel last_good first_bad "
        "bisected untried first_bad_commit repeats confidence evidence reproduce reduced"
    ),
    "Triaged.triage.findings.kind": (
        "behaviour-differs compiler-crash flaky new-warning rejected-source source-change "
        "undefined-behaviour unknown wrong-code"
    ),
    "Waited": "at cell waits",
    "Waited.waits": "start seconds",
}
RUN = {
    "run": (
        "format folder source command started seconds strict strict_needs_case build_only "
        "narrowed shard exit_code errors changes fail_on_new triage coverage comparison cells"
    ),
    "run.comparison": "fail_on_regression pairs",
    "run.cells": (
        "id axes toolchain status reason notes command below_default_minimum wants_coverage "
        "seconds log devices machines stages diagnostics compiled kernels unbuilt never_ran "
        "split_saving coverage tests"
    ),
    "run.cells.stages": "stage start seconds waits",
}
HISTORY_RECORDS = {
    "summary": (
        "started commit status breakage cases verdicts settled centiseconds warnings "
        "has_all_warnings objects compile_centiseconds toolchain step_errors new_by_commit kernels"
    ),
    "summary.breakage": "status errors",
    "summary.breakage.errors": "file gist quote",
    "summary.new_by_commit": "binary case before",
    "summary.kernels": "kernels commit dirty toolchain",
    "summary.kernels.kernels": "key registers spill_bytes function",
    "record": (
        "started commit status breakage cases verdicts settled centiseconds warnings "
        "has_all_warnings objects compile_centiseconds toolchain step_errors new_by_commit"
        " kernels at red_steps tested complete"
        " narrowed cut_short"
    ),
}
HISTORY_TABLES = {
    "lists": "id digest content",
    "records": "cell is_summary at started cases objects warnings rest",
    "cells": "cell absences",
    "left_out": "started revision statuses",
    "coverage": "cells started revision lines covered",
}
HISTORY_CODES = [
    "passed",
    "skipped",
    "disabled",
    "flaky",
    "expected-failure",
    "unexpected-pass",
    "failed",
    "crashed",
    "timed-out",
    "not-run",
    "flaky",
    None,
]


def stored_names(roots, known=()):
    """Map the first path to each record and enum under the roots to its keys or its values."""
    found, seen = {}, set()

    def visit(path, kind):
        if cls := getattr(kind, "cls", None):
            if cls in seen:
                return
            seen.add(cls)
            if isinstance(kind, inspect.EnumType):
                found[path] = " ".join(sorted(member.value for member in cls))
                return
            found[path] = " ".join(field.encode_name for field in kind.fields)
            for field in kind.fields:
                visit(f"{path}.{field.encode_name}", field.type)
        for name in ("item_type", "value_type"):
            if hasattr(kind, name):
                visit(path, getattr(kind, name))
        for each in getattr(kind, "types", getattr(kind, "item_types", ())):
            visit(path, each)

    for path, root in [*dict(known).items(), *roots.items()]:
        visit(path, root)
    return {path: names for path, names in found.items() if path.split(".")[0] in roots}


def events_by_tag():
    return dict(sorted((kind.tag, kind) for kind in inspect.type_info(Event).types))


def history_tables(path):
    with open_history(path) as db:
        ExcludedCellsHistory(db)
        CoverageHistory(db)
    with closing(sqlite3.connect(path)) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {
            table: " ".join(column[1] for column in db.execute(f"PRAGMA table_info({table})"))
            for (table,) in tables
        }


def test_events_keep_their_tags_keys_and_values():
    events = events_by_tag()
    assert {kind.tag_field for kind in events.values()} == {"event"}
    assert stored_names(events) == JOURNAL


def test_the_json_of_a_run_keeps_its_keys():
    assert stored_names({"run": inspect.type_info(Run)}, events_by_tag()) == RUN


def test_reasons_that_reports_act_on_keep_their_text():
    assert [*NoCasesReason] == ["no case matches --filter", "no case is among those selected"]


def test_history_records_keep_their_keys_and_the_order_of_their_tuples():
    roots = {"summary": inspect.type_info(CellBaseline), "record": inspect.type_info(CellRunRecord)}
    assert stored_names(roots, events_by_tag()) == HISTORY_RECORDS


def test_the_counts_of_a_cell_keep_their_keys():
    keys = stored_names({"file": inspect.type_info(FileCounts)})
    assert keys == {"file": "digest compiler lines branches functions"}


def test_history_keeps_its_codes():
    assert [VERDICTS[code] for code in range(len(VERDICTS))] == HISTORY_CODES
    assert [HISTORY_CODES.index(verdict) for verdict in VERDICT_CODES] == [*VERDICT_CODES.values()]
    assert (len(VERDICT_CODES), FORBIDDEN, UNKNOWN) == (10, 10, 11)


def test_history_keeps_its_tables(tmp_path):
    assert history_tables(tmp_path / "history.sqlite") == HISTORY_TABLES
