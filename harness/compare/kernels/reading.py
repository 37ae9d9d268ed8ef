"""Reads all the kernels of one side: those that its build made, and those that its cases write."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.cmake import BUILT
from harness.compare.kernels.dump_names import DumpName, dump_titles
from harness.compare.kernels.dumps import write_dumps
from harness.compare.kernels.modules import DeviceModule, read_module
from harness.compare.kernels.source_dumps import source_lines
from harness.compare.kernels.source_texts import SourceTexts
from harness.compare.side import BuiltSide
from harness.kernels import (
    SOURCE_SUFFIXES,
    BuiltDeviceCode,
    CubinKernel,
    CudaProgram,
    DeviceImage,
    ImageKind,
    UnreadableCode,
    built_device_code,
    readable_names,
)
from harness.model.kernels import kernel_identity
from harness.model.results import first_few
from harness.pipeline import RunContext, cuda_programs
from harness.system.tempdirs import scratch_dir


class SideKernel(NamedTuple):
    """One kernel of a side, in one of the modules that have it."""

    name: str
    module: DeviceModule
    resources: CubinKernel
    dump: DumpName | None = None
    """A case wrote the kernel to this file. It is None for a kernel that the build made."""


@dataclass(kw_only=True)
class SideKernels:
    """The kernels of one side. Nothing here needs the side's directory."""

    name: str
    context: RunContext
    roots: tuple[str, ...]
    """The paths of the side's sources begin with one of these directories."""
    env: Mapping[str, str]
    kernels: list[SideKernel] = field(default_factory=list)
    modules: list[DeviceModule] = field(default_factory=list)
    """These have device functions or variables, with or without kernels."""
    texts: dict[DumpName, list[str]] = field(default_factory=dict)
    """These are the lines of each dump of CUDA source."""
    sources: SourceTexts = field(default_factory=SourceTexts)
    disassembler: CudaProgram | str = ""
    """This is nvdisasm, or the reason why there is none."""
    is_whole: bool = True
    """If false, the side may have kernels that are not here."""
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def by_identity(self) -> dict[tuple[str, str], list[SideKernel]]:
        """Group the kernels by their identity and their architecture."""
        groups: dict[tuple[str, str], list[SideKernel]] = {}
        for each in self.kernels:
            key = kernel_identity(each.name), each.module.architecture
            groups.setdefault(key, []).append(each)
        return groups


def read_side_kernels(side: BuiltSide) -> SideKernels:
    """Read a side's kernels. If a test rule has `dumps`, run its cases to get those too."""
    reader = _SideReader(side)
    reader.read_build()
    reader.read_dumps()
    return reader.finish()


def list_side_kernels(side: BuiltSide, *, with_dumps: bool) -> list[SideKernel]:
    """Return a side's kernels with their resources, without what a comparison of code needs."""
    reader = _SideReader(side)
    reader.read_build()
    if with_dumps:
        reader.read_dumps()
    return reader.found.kernels


class _SideReader:
    """The reader of one side, while its directory is locked."""

    def __init__(self, side: BuiltSide) -> None:
        self._side, self._run, built = side, side.run, side.built
        self._programs = cuda_programs(side.run)
        roots = tuple(path.as_posix() for path in (built.top, built.tree.home))
        self.found = SideKernels(
            name=side.name, context=side.run.context, roots=roots, env=built.tree.env
        )

    def read_build(self) -> None:
        """Read the kernels in the files that the build made."""
        cell, kind = self._run.configurator, self._run.cell.backend_kind
        if kind not in ("cpu", "cuda"):
            self.found.errors.append(
                f"The {kind} kernels of {self._side.name} were not compared, since only CUDA's "
                "machine code can be read."
            )
        elif built := cell.checkpoints.load(BUILT):
            self._read(built_device_code(cell, self._run.model, built))
        else:
            self._unreadable("the build tree", "the record of its files is missing")

    def read_dumps(self) -> None:
        """Run the cases of the rules that have `dumps`, and read the files that they write."""
        with scratch_dir() as copies:
            dumps, code = write_dumps(self._side, copies), BuiltDeviceCode()
            self.found.errors += dumps.errors
            self.found.notes += dumps.notes
            self.found.is_whole &= not dumps.errors
            names = {title: name for name, title in dump_titles(dumps.files).items()}
            binary = (t for t, name in names.items() if not name.path.endswith(SOURCE_SUFFIXES))
            code.add({title: dumps.files[names[title]] for title in binary})
            kernels, built = self.found.kernels, len(self.found.kernels)
            self._read(code)
            kernels[built:] = (k._replace(dump=names[k.module.file]) for k in kernels[built:])
            for title in sorted(names.keys() - code.files.keys() - code.unreadable.keys()):
                self._read_source(title, names[title], dumps.files[names[title]])

    def finish(self) -> SideKernels:
        """Add what a comparison of the kernels will need, and return them."""
        found = self.found
        if found.kernels or found.modules:
            found.sources = SourceTexts.read(self._run.workspace.sources.snapshot)
            try:
                found.disassembler = self._programs.find("nvdisasm")
            except UnreadableCode as error:
                found.disassembler = str(error)
        modules = {kernel.module for kernel in found.kernels}
        if names := sorted({module.file for module in modules if module.is_from_ptx}):
            found.notes.append(
                f"The PTX in {first_few(names)} was compared as the machine code that ptxas makes "
                "of it. A driver's compiler may make other code."
            )
        if names := sorted({k.name for k in found.kernels if k.resources in k.module.exports}):
            found.notes.append(
                f"No device link joins {first_few(names)} to the kernels of other files, so each "
                "is compared by itself, and those kernels' numbers leave it out."
            )
        return found

    def _read(self, code: BuiltDeviceCode) -> None:
        for name, why in code.unreadable.items():
            self._unreadable(name, why)
        with ThreadPoolExecutor(self._run.context.jobserver.jobs) as pool:
            results = [*pool.map(lambda each: self._module(*each), _images(code))]
        modules = [each for each in results if isinstance(each, DeviceModule)]
        for name, why in dict(each for each in results if isinstance(each, tuple)).items():
            self._unreadable(name, why)
        self.found.modules += (module for module in modules if module.others)
        found = [*_kernels(modules, code)]
        names = readable_names({kernel.symbol for _, kernel in found}, self.found.env)
        self.found.kernels += (SideKernel(names[k.symbol], module, k) for module, k in found)

    def _module(
        self, name: str, image: DeviceImage, was_linked: bool
    ) -> DeviceModule | tuple[str, str]:
        """Return the module of an image, or else the file's name and what is wrong with it."""
        try:
            with self._run.context.jobserver.hold():
                return read_module(name, image, self._programs, was_linked=was_linked)
        except UnreadableCode as error:
            return name, str(error)

    def _read_source(self, title: str, name: DumpName, path: Path) -> None:
        try:
            self.found.texts[name] = source_lines(path, self.found.roots)
        except UnreadableCode as error:
            self._unreadable(title, str(error))

    def _unreadable(self, name: str, why: str) -> None:
        self.found.is_whole = False
        self.found.errors.append(unreadable_message(name, self._side.name, why))


def unreadable_message(file: str, side: str, why: str) -> str:
    """Return the error for a file of a side whose kernels are left out of the comparison."""
    return f"The kernels in {file} of {side} were not compared: {why}."


def _images(code: BuiltDeviceCode) -> Iterator[tuple[str, DeviceImage, bool]]:
    """Yield each image to read, with its file's name and whether a device link took that file."""
    for name, file in code.files.items():
        was_linked, kinds = code.was_linked(file), {image.kind for image in file.images}
        for image in file.images:
            if image.kind is ImageKind.LTO and (was_linked or len(kinds) > 1):
                continue
            if not (was_linked and image.kind is ImageKind.PTX and ImageKind.LTO in kinds):
                yield name, image, was_linked


def _kernels(
    modules: Sequence[DeviceModule], code: BuiltDeviceCode
) -> Iterator[tuple[DeviceModule, CubinKernel]]:
    """Yield the modules' kernels, and what those lack because no device link has joined them."""
    final = [module for module in modules if not code.was_linked(code.files[module.file])]
    linked = {(module.architecture, k.symbol) for module in final for k in module.kernels}
    imported = {symbol for module in final for symbol in module.imports}
    for module in modules:
        # A device link drops the kernels that no host code names, so their objects still count.
        repeated = linked if code.was_linked(code.files[module.file]) else ()
        for kernel in module.kernels:
            if (module.architecture, kernel.symbol) not in repeated:
                yield module, kernel
        yield from ((module, each) for each in module.exports if each.symbol in imported)
