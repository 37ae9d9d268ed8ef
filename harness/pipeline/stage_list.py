"""Lists the stages of a cell. Every command that builds or tests runs a part of this list."""

from harness.pipeline.cell_run import Stage
from harness.pipeline.stages.audit import audit
from harness.pipeline.stages.build import build
from harness.pipeline.stages.checks import header_check, package_check
from harness.pipeline.stages.configure import configure
from harness.pipeline.stages.coverage import coverage
from harness.pipeline.stages.dependencies import dependencies
from harness.pipeline.stages.install import install
from harness.pipeline.stages.steps import steps_after_build, steps_after_configure, steps_after_test
from harness.pipeline.stages.test import test

STAGES: tuple[Stage, ...] = (
    install,
    dependencies,
    configure,
    audit,
    steps_after_configure,
    build,
    steps_after_build,
    header_check,
    package_check,
    test,
    steps_after_test,
    coverage,
)

# Preset export only has to learn how a cell is configured.
CONFIGURE_STAGES = STAGES[: STAGES.index(audit)]
# `harness init` and triage's search for a configure error stop before the build.
AUDIT_STAGES = STAGES[: STAGES.index(steps_after_configure)]
# `harness compare` needs what is built, and no check of it.
PRODUCT_STAGES = STAGES[: STAGES.index(header_check)]
# --build-only runs these. A cluster's builder runs them, and then packs the cell.
BUILD_STAGES = STAGES[: STAGES.index(test)]
# These follow the unpacking of an archive.
TEST_STAGES = STAGES[STAGES.index(test) :]
