"""A whole backend in one file, for an imaginary accelerator.

Its device code is C++ that is compiled with -DTOY_CHIP=n. A project asks for that by using the
CMake variable TOY_FLAGS. The host always has one device, a chip2.
"""

import re

from harness.backends.base import Backend
from harness.model.results import GpuDevice
from harness.toolchains.backends.base import BackendToolchain, Sdk
from harness.toolchains.settings import BuildSettings


class Toy(Backend):
    kind = "toy"
    title = "Toy"
    toolchain = "toy_backend:ToyToolchain"
    examples = ("toy-chip2",)
    architecture_prefix = "chip"
    enabling_command = "TOY_FLAGS"
    switch_words = "TOY"


class ToyToolchain(BackendToolchain):
    def resolve_sdk(self, request):
        flags = f"-DTOY_CHIP={min(self.targets(request.cell)).removeprefix('chip')}"
        return Sdk(version="1.0", settings=BuildSettings(defines={"TOY_FLAGS": flags}))

    def targets(self, cell):
        return frozenset(cell.backend.spell_architectures(cell.value("backend")))

    def targets_of(self, language, command):
        return frozenset(f"chip{n}" for n in re.findall(r"-DTOY_CHIP=(\d+)", command)) or None

    def devices(self, env, host):
        return (GpuDevice(name="Toy", uuid="toy-0", architecture="chip2", driver="1"),)

    def selecting(self, uuids):
        return {"TOY_DEVICE": ",".join(uuids)}
