"""The declaration of Metal, for Apple's GPUs."""

from harness.backends.base import Backend


class MetalBackend(Backend):
    """The Metal backend. CMake has no such language, so projects compile shaders themselves."""

    kind = "metal"
    title = "Metal"
    toolchain = "harness.toolchains.backends.metal:MetalToolchain"
    examples = ("metal",)
    runner_system = "macos"

    enabling_command = r"\.metal\b|-framework Metal|^find_library.* Metal"
    switch_words = "METAL"
    sdk_libraries = r"\bMetal\b"
