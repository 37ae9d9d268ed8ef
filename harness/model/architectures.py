"""CUDA architectures: what a backend's name asks for, and which devices can run it."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Architecture:
    number: int
    suffix: str = ""
    ptx: bool = False

    @property
    def name(self) -> str:
        return f"{self.number}{self.suffix}"

    def runs_on(self, capability: int) -> bool:
        """Whether a device of this compute capability (90 for 9.0) can run the code."""
        if self.suffix == "a":
            return capability == self.number
        portable = self.ptx and not self.suffix
        return capability >= self.number and (portable or capability // 10 == self.number // 10)


def cuda_architectures(backend: str) -> tuple[Architecture, ...]:
    """Those of a backend such as `cuda-sm80+sm90+ptx`, where PTX is kept for the last."""
    found = re.findall(r"sm(\d+)([af]?)(\+ptx)?", backend)
    return tuple(Architecture(number=int(n), suffix=s, ptx=bool(ptx)) for n, s, ptx in found)
