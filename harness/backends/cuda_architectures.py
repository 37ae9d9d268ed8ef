"""CUDA architectures: their spellings, which devices run them, and which of them to build."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

_NUMBER = r"(?P<major>[3-9]|[1-9]\d)\.?(?P<minor>\d)(?P<suffix>[af]?)"
_WORD = re.compile(
    rf"(?:cuda[-_]?)?(?P<kind>sm|compute)?[-_]?{_NUMBER}(?P<end>\+ptx|-real|-virtual)?"
)
# Only `code` says what ends up in the program.
_GENCODE = re.compile(r"(?:--?(?:gencode|generate-code)[=\s]+)?arch=compute_\w+,\s*code=")
_FLAG = re.compile(r"--?(?:cuda-gpu-arch|offload-arch|gpu-code|code)[=\s]+")
# For nvcc, this is short for the binary and its PTX.
_SHORTHAND = re.compile(r"--?(?:gpu-architecture|arch)[=\s]+(?:sm_(\w+))?")
_SEPARATOR = re.compile(r"""[\s;,\[\]"'\\]+|\+(?!ptx)""")


@dataclass(frozen=True, kw_only=True, order=True)
class CudaArchitecture:
    """A CUDA architecture to build for, with or without PTX."""

    number: int
    """The compute capability, as 90 for 9.0."""
    suffix: str = ""
    ptx: bool = False

    @property
    def name(self) -> str:
        return f"{self.number}{self.suffix}"

    @property
    def for_cmake(self) -> str:
        return self.name if self.ptx else f"{self.name}-real"

    @property
    def for_torch(self) -> str:
        return f"{self.number // 10}.{self.number % 10}{self.suffix}{'+PTX' * self.ptx}"

    def runs_on(self, capability: int) -> bool:
        """Return whether a device of this compute capability can run the code."""
        if self.suffix == "a":
            return capability == self.number
        portable = self.ptx and not self.suffix
        return capability >= self.number and (portable or capability // 10 == self.number // 10)


def read_cuda_architectures(text: str, native: Iterable[int] = ()) -> tuple[CudaArchitecture, ...]:
    """Return the architectures that a list in any usual spelling names, or raise ValueError.

    `native` stands for the capabilities that are given. A bare `90` has no PTX.
    """
    plain = _FLAG.sub(" ", _GENCODE.sub(" ", text.lower()))
    plain = _SHORTHAND.sub(lambda flag: f" {flag[1]}+ptx" if flag[1] else " ", plain)
    found = []
    for word in filter(None, _SEPARATOR.split(plain)):
        if word == "native":
            if not (devices := [CudaArchitecture(number=number) for number in native]):
                raise ValueError("'native' stands for the host's GPUs, and none is known here.")
            found += devices
        elif parts := _WORD.fullmatch(word):
            ptx = parts["kind"] == "compute" or parts["end"] in ("+ptx", "-virtual")
            number = int(parts["major"] + parts["minor"])
            found.append(CudaArchitecture(number=number, suffix=parts["suffix"], ptx=ptx))
        else:
            raise ValueError(
                f"'{word}' is not a CUDA architecture. Write one like 90, 9.0a, sm_90 or 9.0+PTX."
            )
    return merged(found)


def merged(architectures: Iterable[CudaArchitecture]) -> tuple[CudaArchitecture, ...]:
    """Sort the architectures and drop repeats. Each keeps PTX if any mention of it has PTX."""
    return tuple({each.name: each for each in sorted(architectures)}.values())


def as_backend(architectures: Iterable[CudaArchitecture]) -> str:
    """Return the value of the backend axis that names these architectures."""
    return "cuda-" + "+".join(f"sm{a.name}{'+ptx' * a.ptx}" for a in merged(architectures))


@cache
def cuda_architectures(backend: str) -> tuple[CudaArchitecture, ...]:
    """Return the architectures in a value such as `cuda-sm80+sm90+ptx`, or none for another."""
    return read_cuda_architectures(backend) if backend.startswith("cuda-sm") else ()


def best_for(
    request: CudaArchitecture, supported: Sequence[CudaArchitecture]
) -> CudaArchitecture | None:
    """Return the supported architecture to build for a device like `request`, if one serves."""
    if special := [each for each in supported if each.suffix and each.number == request.number]:
        return min(special, key=lambda each: (each.suffix != request.suffix, each.suffix))
    older = (each for each in supported if each.number <= request.number and each.suffix != "a")
    major = request.number // 10
    return max((each for each in older if each.ptx or each.number // 10 == major), default=None)
