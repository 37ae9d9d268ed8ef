"""The declaration of SYCL."""

from harness.backends.base import Backend

SYCL_FLAG = r"-fsycl(?![\w-])"


class SyclBackend(Backend):
    """The SYCL backend. Its sources are C++, and the cell's own compiler compiles them."""

    kind = "sycl"
    title = "SYCL"
    toolchain = "harness.toolchains.backends.sycl.toolchain:SyclToolchain"
    examples = ("sycl",)

    enabling_command = (
        rf"(?m)^(?!(option|message|if|elseif|check_\w+)\().*{SYCL_FLAG}"
        r"|find_package\(Intel(SYCL|DPCPP)\b|add_sycl_to_target\("
    )
    mention = "(?i)sycl|dpcpp"
    switch_words = "SYCL|DPCPP"
