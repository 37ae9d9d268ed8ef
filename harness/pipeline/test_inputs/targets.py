"""Chooses the targets that a configured cell has to build for its tests, beyond `all`."""

from harness.cmake import tests_left_out_of_all
from harness.matrix import CaseRules, names_program_to_run
from harness.pipeline.cell_run import CellRun


def targets_for_tests(run: CellRun) -> list[str]:
    """Return the targets outside `all` that CTest's tests need, or that a rule asks to run."""
    cmake, rules, facts = run.configurator, run.workspace.matrix.tests, run.settings.facts
    has_exceptions = any(rule.skip == "" and "case" in rule.when for rule in rules)

    def is_wanted(binary: str) -> bool | None:
        if CaseRules(rules, facts, binary).common.skip and not has_exceptions:
            return False
        return names_program_to_run(rules, facts, binary) or None

    return tests_left_out_of_all(cmake.tree, run.model, cmake.owner, cmake.scan, is_wanted)
