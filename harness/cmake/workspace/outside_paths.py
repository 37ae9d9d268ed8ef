"""Decides which paths outside the source directory belong in a source copy."""

import os
import re
import tempfile
from pathlib import Path

from harness.cmake.analysis.scan import CMakeProjectScan, has_licence
from harness.cmake.workspace.git_submodules import submodule_dirs
from harness.model.errors import UsageError
from harness.system.files import real

_USES_ITS_PARENT = re.compile(r"(unit[-_]?)?test(s|ing)?|examples?|bench(marks?)?", re.IGNORECASE)


def paths_to_copy(scan: CMakeProjectScan, checkout: Path | None) -> list[Path]:
    """Return the outside paths that the project needs.

    Raise UsageError if it adds a directory that is too general to be copied unasked.
    """
    for parent in filter(_holds_everything, sorted(scan.added_parents)):
        raise UsageError(
            f"the project in {scan.source} adds {parent}, which is not copied for each cell "
            "because it is, or holds, your home or temporary directory. Move the project to a "
            f"directory of its own, or set root = '{parent}' or in_place = true under [project]."
        )
    paths = [path for path in scan.outside if _belongs(path, scan, checkout)]
    # From any directory, `git submodule` works on the submodules of the whole checkout.
    if checkout and checkout != scan.source and _runs_git_submodule(scan):
        submodules = [*submodule_dirs(checkout)]
        paths += [checkout / ".gitmodules", *submodules] if submodules else []
    return paths


def _belongs(path: Path, scan: CMakeProjectScan, checkout: Path | None) -> bool:
    """Say whether to copy an outside path. A parent is copied only if it is the project's."""
    if path not in scan.source.parents:
        # The copy gets a repository of its own.
        is_in_git_dir = bool(checkout and path.is_relative_to(checkout / ".git"))
        return path.drive.lower() == scan.source.drive.lower() and not is_in_git_dir
    if _holds_everything(path):
        return False
    is_tested = path == scan.source.parent and bool(_USES_ITS_PARENT.fullmatch(scan.source.name))
    is_in_project = path.is_relative_to(checkout) if checkout else is_tested or has_licence(path)
    return is_in_project or path in scan.added_parents


def _holds_everything(directory: Path) -> bool:
    """Say whether the directory is the temporary one, or is or holds the user's home."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 - There may be no home.
    is_home = home.is_absolute() and real(home).is_relative_to(directory)
    return is_home or directory in (real(Path(tempfile.gettempdir())), directory.parent)


def _runs_git_submodule(scan: CMakeProjectScan) -> bool:
    return any("submodule" in call.arguments for call in scan.calls)
