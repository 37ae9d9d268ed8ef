"""Exports a matrix's cells as CMake presets, and as workflows for GitHub Actions and GitLab CI."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.export.ci_services import CI_SERVICES
    from harness.export.configured_cells import configure_cells
    from harness.export.preset_export import write_presets
    from harness.export.preset_files import USER_PRESETS, PresetFile
    from harness.export.triggers import CiTriggers
    from harness.export.workflow import WorkflowOptions
    from harness.export.workflow_export import export_workflow
else:
    __getattr__ = lazy_exports(__file__)
