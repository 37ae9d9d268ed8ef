"""Turns a matrix file into cells and rules, without looking at the host's compilers."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.matrix.axes import vary_cell
    from harness.matrix.ci_runners import CiRunner, ci_runner_of, general_ci_runner
    from harness.matrix.config.document import TomlNode, read_document
    from harness.matrix.config.load import load_matrix
    from harness.matrix.config.normalize import (
        STANDARDS,
        local_path,
        parse_compiler,
        parse_named_compiler,
    )
    from harness.matrix.config.schema import json_schema
    from harness.matrix.config.sections import read_seconds
    from harness.matrix.config.toml_file import read_toml
    from harness.matrix.named_programs import names_program_to_run
    from harness.matrix.rules import CaseRules, CellRules, CellSettings
    from harness.matrix.select.by_glob import select_by_globs, select_for_session
    from harness.matrix.select.pairwise import pairwise_cover
    from harness.matrix.select.sharding import read_shard, split_into_shards
    from harness.matrix.selectors import AxisValue, CellFacts, selector_matches, written_facts
    from harness.matrix.unused_rules import (
        unmatched_binary_notes,
        unmatched_case_notes,
        unused_axis_notes,
    )
else:
    __getattr__ = lazy_exports(__file__)
