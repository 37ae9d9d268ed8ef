"""Says what sets the base apart from the working tree, other than the change between them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from harness.cmake import ProjectSources
from harness.compare.side_builder import Checkout
from harness.model.errors import HostError
from harness.model.results import first_few
from harness.system import git

_CODE = re.compile(r"\.(cmake|c|cc|cpp|cxx|cu|h|hh|hpp|hxx|cuh|inl|inc)$")


def missing_submodules_error(base: str, names: Sequence[str]) -> str:
    """Return the error for a base that was built without some of its submodules."""
    return (
        f"{base[:10]} was built without the submodule {first_few(names)}, since the checkout lacks "
        "the commit that it pins. Fetch that commit there, as `git submodule foreach git fetch "
        "--unshallow` does, or check the base out once with its submodules."
    )


def base_notes(checkout: Checkout, base: str, sources: ProjectSources) -> Iterator[str]:
    """Yield a note on each input that the two sides have, or lack, whatever their commits say."""
    file = checkout.matrix.path and checkout.matrix.path.resolve()
    if file and file.is_relative_to(checkout.top):
        changes = "diff", "--no-ext-diff", "--name-only", "--diff-filter=M", base, "--", file
        if (answer := git.ask(checkout.top, *changes)).ok and file.name in answer.output:
            yield f"{file.name} has changed since the base, but both sides are built by today's."
    with suppress(HostError), sources.snapshot.lock:
        ignored = sources.snapshot.ignored
        if used := [name for name in ignored if _may_be_built_from(name, sources.scan.text)]:
            yield f"git ignores {first_few(used)}, so only the working tree is built with that."


def _may_be_built_from(path: str, cmake_text: str) -> bool:
    name = PurePosixPath(path).name
    is_named = re.search(rf"(?<![\w.-]){re.escape(name)}(/|\))", cmake_text)
    return bool(_CODE.search(name) or is_named)
