"""Stores a run's results: its directory, its journal and the history, with secrets redacted."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.results.artifacts import (
        artifacts_by_name,
        clear_artifacts,
        list_artifacts,
        save_artifact,
    )
    from harness.results.case_results import (
        RUN_ENDED,
        BinaryProgress,
        CellCaseResults,
        interrupted_result,
    )
    from harness.results.history.baseline import VERDICT_CODES
    from harness.results.history.compare import (
        cell_records,
        compare_runs,
        compare_with_baselines,
        keep_new_for_commit,
    )
    from harness.results.history.coverage_totals import CoverageHistory
    from harness.results.history.database import HISTORY_FORMAT, history_transaction, open_history
    from harness.results.history.left_out_cells import ExcludedCellsHistory
    from harness.results.history.store import HISTORY_READ_ERRORS, MAX_HISTORY_RUNS, HistoryStore
    from harness.results.journal import JournalWriter, append_event, read_events, read_run
    from harness.results.pruning import old_runs, remove_run
    from harness.results.redaction.packed_files import why_unsafe_to_keep
    from harness.results.redaction.redactor import REDACTED, SecretRedactor, is_secret
    from harness.results.run_dir import (
        COBERTURA,
        COVERAGE_WRITER,
        EXPERIMENTS_FILE,
        HTML_REPORT,
        JOURNAL,
        JUNIT,
        JUNIT_PARTS,
        LATEST,
        LCOV,
        LOGS,
        REPORTS,
        TRIAGE,
        RunDirectory,
        cell_logs,
        check_triage_can_write,
        claim_run_directory,
        foreign_coverage_file,
        is_being_written,
        mark_as_latest,
        remove_earlier_run,
        remove_reduction,
        remove_reports,
        resolve_run_directory,
        try_lock_run_directory,
    )
    from harness.results.run_state import RunState, fails_strict
else:
    __getattr__ = lazy_exports(__file__)
