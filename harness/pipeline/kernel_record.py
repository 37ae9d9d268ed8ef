"""Records the registers and spills of a built cell's kernels, for the history."""

import os
from functools import partial
from pathlib import Path

import msgspec

from harness.cache.small_files import read_cached, write_cached
from harness.cmake import BuildTreeCheckpoint
from harness.kernels import CudaPrograms, built_device_code, kernel_resources
from harness.model.kernels import KernelResources
from harness.model.versions import release
from harness.pipeline.cell_run import CellRun
from harness.pipeline.stage_tools import provide_tools

_FILE = ".harness-kernels"
_Kernels = tuple[KernelResources, ...]


def recorded_kernels(run: CellRun, built: BuildTreeCheckpoint) -> _Kernels:
    """Return the kernels of the build with this checkpoint. Note what cannot be read."""
    if run.cell.backend_kind != "cuda":
        return ()
    tree, heading = run.configurator.tree, built.id.encode()
    if (kept := read_cached(tree.home / _FILE)) and kept.startswith(heading):
        return msgspec.msgpack.decode(kept.removeprefix(heading), type=_Kernels)
    code = built_device_code(run.configurator, run.model, built)
    kernels, unreadable = kernel_resources(code, cuda_programs(run), tree.env)
    if unreadable:
        (name, why), more = min(unreadable.items()), len(unreadable) - 1
        files = f"{name} and {more} more" if more else name
        run.note(f"registers and spills were not recorded for {files}: {why}")
    else:
        write_cached(tree.home / _FILE, heading + msgspec.msgpack.encode(kernels))
    return kernels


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
