"""The declaration of CUDA, for NVIDIA's GPUs."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from harness.backends import base
from harness.backends import cuda_architectures as archs

NATIVE = "cuda-native"
"""The value that stands for the architectures of the host's GPUs."""
# These make errors of the warnings of ptxas, nvlink and the front end.
_STRICT = r"(?:-Werror|--warning-as-error|--promote_warnings|--diag_error=\w+(?:,\w+)*)"
CUDA_COMPONENTS = (
    "cublas",
    "cublas_static",
    "cudla",
    "cufft",
    "cufft_static",
    "cufile",
    "cufile_static",
    "cufilt",
    "culibos",
    "cupti",
    "cupti_static",
    "curand",
    "curand_static",
    "cusolver",
    "cusolver_static",
    "cusparse",
    "cusparse_static",
    "driver",
    "npp",
    "npp_static",
    "nvfatbin",
    "nvfatbin_static",
    "nvjitlink",
    "nvjitlink_static",
    "nvjpeg",
    "nvjpeg_static",
    "nvml",
    "nvptxcompiler",
    "nvrtc",
    "nvrtc_static",
    "nvtoolsext",
    "nvtx",
    "nvtx_interop",
    "opencl",
    "profiler_api",
    "sanitizer",
)


class CudaBackend(base.Backend):
    """The CUDA backend. Its architectures are versions, and one may serve a later GPU too."""

    kind = "cuda"
    title = "CUDA"
    toolchain = "harness.toolchains.backends.cuda.toolchain:CudaToolchain"

    examples = ("cuda-sm90", "cuda-sm80+sm90+ptx", NATIVE)
    axes = (
        base.BackendAxis(
            name="cuda",
            backend_kind=kind,
            default="default",
            noun="CUDA version",
            description="The CUDA toolkit's version, in CUDA cells.",
            examples=("12.9", "13"),
            is_sdk_version=True,
        ),
        base.BackendAxis(
            name="cuda_compiler",
            backend_kind=kind,
            default="nvcc",
            noun="CUDA compiler",
            description="What compiles CUDA sources, in CUDA cells.",
            examples=("nvcc", "clang"),
        ),
    )
    architecture_prefix = "sm"
    architecture_number = r"(?:[3-9]\d|[1-9]\d\d)[af]?"
    native = NATIVE
    is_set_up_by_init = True

    language = "CUDA"
    source_suffixes = ("cu",)
    uses_host_compiler = True
    standard_may_lag = True
    architecture_variable = base.CMakeVariablePatterns(
        cmake="CMAKE_CUDA_ARCHITECTURES",
        uses=r"CUDA_ARCHITECTURES |\bsm_|\bcompute_|-arch[= ]",
        names=r"(.*_)?(CUDA|NVCC)_(ARCH(S|ITECTURES?)?(_LIST)?|COMPUTE_CAPABILIT(Y|IES))",
        values=r"(?i)((sm_)?\d[\d.]*[af]?(\+PTX|-real|-virtual)?[;, ]*|native|all|all-major|auto)*",
    )
    torch_variable = "TORCH_CUDA_ARCH_LIST"
    toolchain_defines = ("CUDAToolkit_CUPTI_INCLUDE_DIR",)
    driver = base.DeviceCompilerDriver(
        name="nvcc",
        warnings_as_errors=(
            # A tool's option goes with its only value. From a list, only the one item goes.
            rf"(?<![^\0])(-X\w+|--\w+-options)[=\0]{_STRICT}([, ]{_STRICT})*(?![^\0])"
            rf"|[, ]{_STRICT}(?![^\0, ])|(?<=[\0=])({_STRICT}[, ])+"
            r"|(?<![^\0])(--?Werror\0\w|--Werror=|-Werror=all-warnings|--?diag-error[=\0])[^\0]*"
        ),
        device_flags={"-O0": "-G", "-ffp-contract=off": "--fmad=false"},
        host_prefix="-Xcompiler",
        device_only="-fatbin",
    )

    enabling_command = base.enables_language("CUDA")
    mention = "(?i)cuda"
    switch_words = "CUDA"
    missing_tools_error = "CMAKE_CUDA_COMPILER|find nvcc"
    related_error = "(?i)cuda|nvcc|nvrtc"
    sdk_cache_entries = "CUDA_"

    def read_value(self, text: str, bare: str) -> str | None:
        one = self.architecture_number
        if re.fullmatch(rf"(cuda(sm)?|sm){one}(\+(sm)?{one})*(\+ptx)?", bare):
            names = sorted(set(re.findall(one, bare)), key=lambda n: (int(n.rstrip("af")), n))
            return self._value([f"sm{name}" for name in names]) + "+ptx" * bare.endswith("ptx")
        if bare in ("native", "cudanative", "arch=native"):
            return NATIVE
        with suppress(ValueError):
            if found := archs.read_cuda_architectures(re.sub(r"(?i)^\s*cuda[-_ ]*", "", text)):
                return archs.as_backend(found)
        return None

    def suggest_value(self, bare: str) -> str:
        number = re.search(self.architecture_number, bare)
        return f"cuda-sm{number[0]}" if number else self.examples[0]

    def take_architectures(self, text: str) -> tuple[list[str], str]:
        """Take every word, and spell it as torch does. Raise ValueError for a bad word."""
        return [each.for_torch for each in archs.read_cuda_architectures(text)], ""

    def spell_architectures(self, value: str, like: str = "") -> list[str]:
        """Spell each as `80`, `8.0` or `sm_80`."""
        prefix = "sm_" if "sm_" in like else ""
        found = archs.cuda_architectures(value)
        return [each.for_torch if "." in like else prefix + each.name for each in found]

    def match_architectures(self, supported: Sequence[str], requested: Sequence[str]) -> list[str]:
        have = archs.read_cuda_architectures(" ".join(supported))
        wanted = archs.read_cuda_architectures(" ".join(requested))
        chosen = filter(None, (archs.best_for(request, have) for request in wanted))
        return [each.for_torch for each in archs.merged(chosen)]

    def narrow(self, value: str, supported: Sequence[str]) -> str | None:
        listed = archs.read_cuda_architectures(" ".join(supported))
        # A family's PTX runs on that family alone.
        usable = [replace(each, ptx=each.ptx and not each.suffix) for each in listed]
        chosen = []
        for request in archs.cuda_architectures(value):
            if best := archs.best_for(request, usable):
                # PTX is kept only where the cell asks for it, or could not run without it.
                is_older = best.number // 10 != request.number // 10
                chosen.append(replace(best, ptx=request.ptx or is_older))
        return archs.as_backend(chosen) if chosen else None
