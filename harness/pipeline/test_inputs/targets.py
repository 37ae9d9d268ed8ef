"""Chooses the targets that a configured cell has to build for its tests, beyond `all`."""

from harness.cmake import tests_left_out_of_all
from harness.matrix import CaseRules, names_program_to_run
from harness.pipeline.cell_run import CellRun
from harness.pipeline.test_inputs.presets import tests_outside_preset


def targets_for_tests(run: CellRun) -> list[str]:
    """Return the targets outside `all` that CTest's tests need, or that a rule asks to run."""
    cmake, rules, facts = run.configurator, run.workspace.matrix.tests, run.settings.facts
    has_exceptions = any(rule.skip == "" and "case" in rule.when for rule in rules)
    left_out = tests_outside_preset(run)

    def is_wanted(binary: str) -> bool | None:
        is_skipped = CaseRules(rules, facts, binary).common.skip and not has_exceptions
        if is_skipped or binary in left_out:
            return False
        return names_program_to_run(rules, facts, binary) or None

    return tests_left_out_of_all(cmake.tree, run.model, cmake.owner, cmake.scan, is_wanted)
