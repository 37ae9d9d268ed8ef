"""Plans a matrix, and takes its cells through the stages."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.pipeline.built_cell import (
        BuiltCell,
        decode_record,
        delete_built_cell,
        emulator_of,
        encode_record,
        load_built_cell,
    )
    from harness.pipeline.cell_run import HANDED_OVER, CellOutcome, CellRun
    from harness.pipeline.cell_runner import in_parallel, run_cell, run_stages
    from harness.pipeline.context import (
        ProjectWorkspace,
        RunContext,
        open_run_context,
        open_workspace,
    )
    from harness.pipeline.last_failed import last_runs, only_failures
    from harness.pipeline.missing_tests import (
        is_missing_cases_note,
        missing_test_notes,
        note_missing_tests,
    )
    from harness.pipeline.options import ReportOptions, RunOptions, options_from_flags
    from harness.pipeline.planning import Plan, plan, plan_as_written, plan_on
    from harness.pipeline.resume.starting_point import starting_point
    from harness.pipeline.run_lifecycle import as_host_error, record_run, start_event
    from harness.pipeline.run_plan import execute_plan, run
    from harness.pipeline.secret_sources import variables_in_commands, variables_to_redact
    from harness.pipeline.stage_list import (
        AUDIT_STAGES,
        BUILD_STAGES,
        CONFIGURE_STAGES,
        PRODUCT_STAGES,
        STAGES,
        TEST_STAGES,
    )
    from harness.pipeline.stage_tools import provide_tools
    from harness.pipeline.stages.build import adopt_build
    from harness.pipeline.stages.coverage import coverage, with_unpacked_coverage
    from harness.pipeline.stored_cell import StoredBuiltCell
    from harness.pipeline.test_inputs.data_files import (
        ctest_scripts,
        is_host_program,
        may_be_test_data,
        paths_named_by_tests,
        words_given_to_tests,
    )
    from harness.pipeline.test_inputs.shared_libraries import (
        SharedLibrary,
        libraries_to_pack,
        provide_libraries,
    )
    from harness.pipeline.update_history import default_history_file
else:
    __getattr__ = lazy_exports(__file__)
