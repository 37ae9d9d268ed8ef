"""Records the registers and spills of a built cell's kernels, for the history."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from harness.cache import layout
from harness.cache.small_files import read_cached, write_cached
from harness.cmake import BuildTreeCheckpoint
from harness.kernels import BuildKernels, CudaPrograms, built_device_code, kernel_resources
from harness.model.kernels import KernelResources
from harness.model.versions import release
from harness.pipeline.cell_run import CellRun
from harness.pipeline.stage_tools import provide_tools


def recorded_kernels(run: CellRun, built: BuildTreeCheckpoint) -> tuple[KernelResources, ...]:
    """Return the kernels of the build with this checkpoint. Note what cannot be read."""
    if run.cell.backend_kind != "cuda":
        return ()
    # This outlasts the cell's directory, as the compiler cache does.
    memo = layout.probe(["kernels", run.context.source, run.id])
    checkpoint, kernels = _last_record(memo)
    if checkpoint != built.id:
        code = built_device_code(run.configurator, run.model, built)
        kernels = kernel_resources(code, kernels, cuda_programs(run), run.configurator.tree.env)
        if not kernels.unreadable:
            write_cached(memo, msgspec.msgpack.encode((built.id, kernels)))
    if kernels.unreadable:
        (name, why), more = min(kernels.unreadable.items()), len(kernels.unreadable) - 1
        files = f"{name} and {more} more" if more else name
        run.note(f"registers and spills were not recorded for {files}: {why}")
    return kernels.distinct()


def _last_record(memo: Path) -> tuple[str, BuildKernels]:
    """Return the id of the checkpoint whose kernels were last read, and those kernels."""
    with suppress(msgspec.DecodeError):
        return msgspec.msgpack.decode(read_cached(memo) or b"", type=tuple[str, BuildKernels])
    return "", BuildKernels()


def cuda_programs(run: CellRun) -> CudaPrograms:
    """Return the programs that read a configured cell's device code, its own toolkit's first."""
    config = run.configurator.build_config
    fact = config.facts.get("cuda")
    major, minor, *_ = (*release(fact.version), 0) if fact and fact.version else (0, 0)
    directories = []
    if compiler := config.defines.get("CMAKE_CUDA_COMPILER"):
        directories += [Path(compiler).parent, Path(compiler).resolve().parent]
    # The compiler may be a script that starts the toolkit's own.
    if root := run.model.cache.get("CUDAToolkit_BIN_DIR"):
        directories.append(Path(root))
    return CudaPrograms(
        release=(major, minor) if major else None,
        search_path=os.pathsep.join([*map(str, directories), run.configurator.tree.env["PATH"]]),
        host=run.context.host,
        provide=partial(provide_tools, run),
        stop=run.context.stop,
    )
