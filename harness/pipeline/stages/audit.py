"""Defines the audit stage, which checks that the configured project matches the cell."""

from collections.abc import Callable, Sequence

from harness.cmake import AuditDeviation, audit_project
from harness.model.matrix import InferredSetting, PytestSuite
from harness.model.results import CellStatus
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.testing import infer_pytest_suite
from harness.toolchains import find_python_package


def audit(run: CellRun) -> CellOutcome:
    """Find the project's Python suites, and check that it will build what the cell says."""
    run.suites = _python_suites(run)
    if mismatch := first_mismatch(run, audit_project):
        return mismatch
    run.context.targets[run.id] = {t.name for t in run.model.targets.values() if t.units}
    return CellOutcome(CellStatus.BUILT, "the cell was only configured", is_final=False)


def first_mismatch(run: CellRun, check: Callable[..., list[AuditDeviation]]) -> CellOutcome | None:
    """Return `mismatch` for the first fatal deviation that the check finds. Note the others."""
    for deviation in check(run.configurator, run.model):
        if deviation.fatal:
            return CellOutcome(CellStatus.MISMATCH, deviation.text, "configure")
        run.note(deviation.text)
    return None


def _python_suites(run: CellRun) -> Sequence[PytestSuite]:
    """Return the suites that the matrix names, or else the one that the project seems to have."""
    matrix, interpreter = run.workspace.matrix, run.workspace.matrix.project.python
    if matrix.pytest is not None or not interpreter:
        return matrix.pytest or ()
    if not (suite := infer_pytest_suite(run.workspace.sources, run.configurator, run.model)):
        return ()
    if not find_python_package(interpreter, "pytest", run.context.host):
        run.note(f"the tests in {suite.paths[0]} were not run: {interpreter} has no pytest")
        return ()
    reason = "the project builds a Python module, and these are its tests"
    run.record_inference(InferredSetting(key="pytest.path", value=suite.paths, reason=reason))
    return (suite,)
