"""Builds and runs a project that the matrix lists under `consumers`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from harness.checks.package.consumer_build import ConsumerBuilder, build_fault
from harness.checks.package.failure import NotCheckedHere, PackageFault
from harness.checks.package.loading import with_library_dirs
from harness.cmake import CellDirectory, model_from_graph
from harness.system import process
from harness.system.files import text_if_readable

_FAILED_TEST = re.compile(r"^\s*\d+ - (.+ \(.+\))", re.MULTILINE)


def try_own_consumer(builder: ConsumerBuilder, directory: str) -> None:
    """Build a consumer, and run its CTest tests, or else its programs. Raise if that goes wrong."""
    context = builder.context
    places = (
        Path(os.path.normpath(top / directory))
        for top in (context.tree.source, context.original_source)
    )
    source = next((each for each in map(builder.now_at, places) if each.is_dir()), None)
    if not source:
        raise PackageFault(f"this machine has no {directory}. Put the consumer in the repository.")
    tree = builder.configure(source)
    model = model_from_graph(tree)
    for name, value in model.cache.items():
        if name.endswith("_DIR") and name[:-4].lower() in map(str.lower, builder.packages):
            builder.require_ours(name[:-4], value)
    if not (ended := builder.build(tree)).ok:
        raise build_fault(ended, tree, f"{directory} does not build against the installed package")
    if "add_test(" in "".join(map(text_if_readable, tree.build.rglob("CTestTestfile.cmake"))):
        limit = ["--timeout", f"{context.timeout:g}"]
        _run(builder, tree, [tree.program("ctest"), "--output-on-failure", *limit], None)
        return
    for program in sorted(model.executables()):
        _run(builder, tree, [*context.emulator, program], program.name)


def _run(
    builder: ConsumerBuilder, tree: CellDirectory, words: Sequence[str | Path], program: str | None
) -> None:
    """Run CTest, or one program, on a GPU if the cell is for one."""
    context = builder.context
    with context.hold_core_and_gpu() as variables:
        if (why := context.config.cannot_run) or variables is None:
            raise NotCheckedHere(f"the consumer was built, but running it {why or 'needs a GPU'}")
        context.log(f"$ {process.command_line([*map(str, words)])}")
        ended = process.run_process(
            words,
            cwd=tree.build,
            env={**with_library_dirs(builder.env, builder.prefix.library_dirs), **variables},
            timeout=context.timeout if program else None,
            stop=context.resources.stop,
            on_line=context.log,
        )
    if not ended.ok and program:
        advice = "It was run with no arguments, since the consumer has no CTest test."
        raise PackageFault(f"{program} failed: {ended.ending}\n{advice}", ended.output)
    if not ended.ok:
        names = ", ".join(_FAILED_TEST.findall(ended.output)) or ended.ending
        raise PackageFault(f"the consumer's tests failed: {names}", ended.output)
