"""Finds a build's tests, runs them, and gives each case a verdict."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.testing.binary import InvalidTestRegistration
    from harness.testing.context import CellTestRequest, SharedTestState, TestRunPolicy
    from harness.testing.ctest.preset import CTestPreset
    from harness.testing.ctest.tests import RegisteredTest, names_left_out
    from harness.testing.discovery.discover import tests_without_program
    from harness.testing.discovery.program_starts import ProgramStart, program_starts
    from harness.testing.discovery.pytest_suites import infer_pytest_suite
    from harness.testing.discovery.selection import CasesByBinary, CaseSelection
    from harness.testing.execution.resume import mark_binaries_that_wrote_files
    from harness.testing.foreground import CaseCommand, ForegroundCase
    from harness.testing.gpus.benchmarks import names_benchmark
    from harness.testing.process.sanitizers import sanitizer_environment
    from harness.testing.run import run_cell_tests
else:
    __getattr__ = lazy_exports(__file__)
