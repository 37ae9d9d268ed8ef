"""Finds or installs the toolkit's programs that unpack, assemble and disassemble device code."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Lock

from harness.kernels.errors import UnreadableCode
from harness.kernels.fatbin import DeviceImage, ImageKind
from harness.model.errors import HostError
from harness.system import process
from harness.system.tempdirs import scratch_dir
from harness.toolchains import CondaEnv, PlanningHost, program_in

_PACKAGES = {"cuobjdump": "cuda-cuobjdump", "nvdisasm": "cuda-nvdisasm", "ptxas": "cuda-nvcc-tools"}
_RELEASE = re.compile(r"release (\d+)\.(\d+)")
_FIRST_ON_CONDA_FORGE = 12, 0
_SECONDS = 3600


@dataclass(frozen=True, order=True)
class CudaProgram:
    """One program of a CUDA toolkit."""

    release: tuple[int, int]
    path: Path

    def run(self, arguments: Sequence[str], directory: Path, stop: Event) -> str:
        """Return what the program prints. Raise UnreadableCode if it fails."""
        command = [str(self.path), *arguments]
        result = process.run_process(
            command, cwd=directory, stop=stop, timeout=_SECONDS, keep=2**33
        )
        if not result.ok:
            errors = re.findall(r"(?:error|fatal) *: *(.*)", result.output[-process.KEPT_BYTES :])
            cause = errors[0] if errors else result.last_line
            release = ".".join(map(str, self.release))
            raise UnreadableCode(
                f"{self.path.name} {release} ended with {result.ending}: {cause}".rstrip(": .")
            )
        return result.output


@dataclass(kw_only=True)
class CudaPrograms:
    """The programs that read one cell's device code. Each is sought when it is first needed."""

    release: tuple[int, int] | None
    """This is the release of the cell's toolkit. An older program may not read its output."""
    search_path: str
    host: PlanningHost
    provide: Callable[[CondaEnv], bool]
    """This installs an environment if that is allowed, and says whether it is installed."""
    stop: Event
    _found: dict[str, CudaProgram | str] = field(default_factory=dict)
    _lock: Lock = field(default_factory=Lock)

    def find(self, name: str) -> CudaProgram:
        """Return a program. Raise UnreadableCode if it is missing and cannot be installed."""
        with self._lock:
            if name not in self._found:
                self._found[name] = self._on_host(name) or self._from_conda(name)
        if isinstance(found := self._found[name], str):
            raise UnreadableCode(found)
        return found

    def cubin_of(self, image: DeviceImage) -> bytes:
        """Return an image's machine code. For PTX, that is what ptxas makes of it."""
        content = self._unpack(image) if image.is_compressed else image.content
        return content if image.kind is ImageKind.CUBIN else self._assemble(content, image)

    def _unpack(self, image: DeviceImage) -> bytes:
        flag = "-xelf" if image.kind is ImageKind.CUBIN else "-xptx"
        with scratch_dir() as scratch:
            (packed := scratch / "image.fatbin").write_bytes(image.content)
            self.find("cuobjdump").run([flag, "all", packed.name], scratch, self.stop)
            if len(files := [file for file in scratch.iterdir() if file != packed]) != 1:
                raise UnreadableCode("cuobjdump could not unpack it")
            return files[0].read_bytes()

    def _assemble(self, ptx: bytes, image: DeviceImage) -> bytes:
        ptxas, target = self.find("ptxas"), image.architecture.replace("sm", "-arch=sm_")
        with scratch_dir() as scratch:
            (scratch / "image.ptx").write_bytes(ptx.rstrip(b"\0"))
            arguments = [target, "image.ptx", "-o", "image.cubin"]
            try:
                ptxas.run(arguments, scratch, self.stop)
            except UnreadableCode as error:
                if "Unresolved extern" not in str(error):
                    raise
                ptxas.run([*arguments, "--compile-only"], scratch, self.stop)
            return (scratch / "image.cubin").read_bytes()

    def _on_host(self, name: str) -> CudaProgram | None:
        """Return the first program on the search path that is not older than the toolkit."""
        for directory in dict.fromkeys(self.search_path.split(os.pathsep)):
            path = directory and shutil.which(name, path=directory)
            program = self._identify(Path(path)) if path else None
            if program and program.release >= (self.release or program.release):
                return program
        return None

    def _from_conda(self, name: str) -> CudaProgram | str:
        """Return a program from conda-forge, or else the reason why there is none."""
        spec, label = _PACKAGES[name], name
        if self.release:
            # A later major release drops the oldest architectures.
            major, minor = max(self.release, _FIRST_ON_CONDA_FORGE)
            spec, label = f"{spec}>={major}.{minor},<{major + 1}", f"{name} {major}"
        conda_env = self.host.conda_env(label, spec)
        try:
            path = program_in(conda_env.prefix, name) if self.provide(conda_env) else None
        except HostError as error:
            return str(error).rstrip(".")
        missing = f"{label} is not on this host. Put it on PATH, or run once without --offline"
        return (self._identify(path) if path else None) or missing

    def _identify(self, path: Path) -> CudaProgram | None:
        found = _RELEASE.search(self.host.ask_once([path, "--version"], about=[path]).output)
        return CudaProgram((int(found[1]), int(found[2])), path.absolute()) if found else None
