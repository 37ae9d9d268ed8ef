"""Applies a run's selection of cases, and the `[[tests]]` rules, to checks and steps."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from harness.matrix import CaseRules
from harness.model import events
from harness.model.results import FAILING, CaseResult, CellStatus, Verdict
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.pipeline.stage_results import step_name


class StageRules:
    """Says which cases of one check or step are asked for, and what the matrix expects of them.

    Only a rule that selects by `binary` applies. The others were written for the tests.
    """

    def __init__(self, run: CellRun, binary: str) -> None:
        options, built = run.context.options, run.built
        rules = built.rules if built else run.workspace.matrix.tests
        facts = built.facts if built else run.settings.facts
        own = CaseRules([rule for rule in rules if "binary" in rule.when], facts, binary)
        self.of = own.of
        """This returns the merged rules for a case."""
        self.gpus = CaseRules(rules, facts, binary).common.gpus
        """Any rule may give this, since it says what the cell's code needs."""
        self.skips_all = bool(own.common.skip) and not own.vary
        named = (options.named or {}).get(run.id)
        named = named and {step_name(name): cases for name, cases in named.items()}
        globs = [step_name(glob) for glob in options.selection.globs]
        self._selection = replace(options.selection, named=named, globs=globs)
        self._binary = binary

    def selects(self, case: str | None) -> bool:
        """Say whether the run asks for a case. None stands for a step, which has no cases."""
        return self._selection.takes_unlabelled(self._binary, case)

    @property
    def may_select_a_case(self) -> bool:
        """Return whether the run may ask for some case, whatever the cases turn out to be."""
        return self._selection.admits_unlabelled(self._binary)

    def applied_to(self, result: CaseResult) -> CaseResult:
        """Return the result as a rule that skips it, or that expects it to fail, makes it."""
        rule = self.of(result.case)
        if rule.skip:
            return structs.replace(result, verdict=Verdict.SKIPPED, message=rule.skip, cause=None)
        if rule.known_failure and result.verdict in FAILING:
            message = f"{rule.known_failure}\n{result.message}"
            return structs.replace(result, verdict=Verdict.EXPECTED_FAILURE, message=message)
        if rule.known_failure and result.verdict is Verdict.PASSED:
            message = f"it passed, but is marked as a known failure: {rule.known_failure}"
            return structs.replace(result, verdict=Verdict.UNEXPECTED_PASS, message=message)
        return result


def lacks_build(run: CellRun, names: Sequence[str]) -> bool:
    """Say whether the build has failed, and if so record that these checks or steps never ran."""
    if has_failed := bool(run.built and run.built.error):
        run.context.emit(events.BuildLeftIncomplete(cell=run.id, never_ran=tuple(names)))
    return has_failed


def ending_for(run: CellRun, results: Sequence[CaseResult]) -> CellOutcome | None:
    """Return the outcome that ends the cell, if these results have a failure under --fail-fast."""
    is_over = run.context.options.policy.fail_fast and any(result.is_red for result in results)
    return CellOutcome(CellStatus.FAILED) if is_over else None
