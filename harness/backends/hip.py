"""The declaration of HIP, for AMD's GPUs."""

from harness.backends.base import Backend, CMakeVariablePatterns, enables_language


class HipBackend(Backend):
    """The HIP backend. Code for one architecture runs on that architecture alone."""

    kind = "hip"
    title = "HIP"
    toolchain = "harness.toolchains.backends.hip.toolchain:HipToolchain"

    examples = ("hip-gfx942",)
    architecture_prefix = "gfx"
    architecture_number = "[0-9a-f]+"

    language = "HIP"
    architecture_variable = CMakeVariablePatterns(
        cmake="CMAKE_HIP_ARCHITECTURES",
        uses="HIP_ARCHITECTURES |--offload-arch=",
        names=r"(.*_)?((HIP|ROCM)_ARCH(S|ITECTURES)?|(AMD)?GPU_TARGETS)",
        values=r"(gfx[\w:+-]+[;, ]*|native|all)*",
    )
    # hip::device takes its architectures from the first, and in older releases the second.
    toolchain_defines = ("GPU_TARGETS", "AMDGPU_TARGETS")
    torch_variable = "PYTORCH_ROCM_ARCH"

    enabling_command = enables_language("HIP")
    mention = "(?i)(?<![a-z])(find|lib)?(hip|amdhip|rocm|roc::)"
    switch_words = "HIP|ROCM"
    missing_tools_error = (
        r"CMAKE_HIP_COMPILER|CMake\w+HIP|\bHIP (root|architecture)|ROCm root|hip-lang"
    )
    related_error = r"(?i)\bhip|_hip|rocm|amd_comgr"
    sdk_libraries = "amdhip64|hiprtc"
