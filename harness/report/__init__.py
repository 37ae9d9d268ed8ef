"""The reports of a run, all made from its journal: terminal, HTML, JUnit, JSON and GitHub."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.report.analysis.evidence import (
        case_output_lines,
        find_failure_lines,
        reproduce_command,
    )
    from harness.report.analysis.failure_groups import (
        FailureGroup,
        failure_signature,
        failure_title,
        group_failures_by_cause,
        without_varying_parts,
    )
    from harness.report.github import report_to_github
    from harness.report.html.write import write_html_findings, write_html_report
    from harness.report.json_output import write_comparison, write_json
    from harness.report.junit.read import read_junit
    from harness.report.junit.split import write_junit_parts
    from harness.report.junit.write import write_junit
    from harness.report.terminal.changes import print_diff
    from harness.report.terminal.findings import finding_paragraphs
    from harness.report.terminal.live import live_view
    from harness.report.terminal.summary import print_omitted, print_plan, print_run
    from harness.report.text import case_name, error_line, make_console, one_line, printable
else:
    __getattr__ = lazy_exports(__file__)
