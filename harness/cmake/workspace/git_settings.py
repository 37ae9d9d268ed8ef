"""Rewrites a repository's settings to mean in a source copy what they do in the checkout."""

import os
import re
from pathlib import Path

from harness.system.git import config_text, settings_in

# A copied file has a new inode and ctime, which should not make git read it again.
_FOR_A_COPY = {
    "core.bare": "false",
    "core.fsmonitor": "false",
    "core.untrackedcache": "false",
    "core.checkstat": "minimal",
    "core.trustctime": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
_ADDRESS = re.compile(r"(remote|submodule)\..+\.url")
_RELATIVE_SUBMODULE = re.compile(rb'(?im)^\s*url\s*=\s*"?\.\.?/')


def settings_for_copy(config: Path, checkout: Path | None) -> bytes:
    """Return the text of a settings file for a copy, which names no work tree.

    Git resolves a relative address from the top of the work tree, so those are made absolute.
    """
    replaced = {*_FOR_A_COPY, "core.worktree"}
    settings = [(key, value) for key, value in settings_in(config) if key not in replaced]
    if checkout:
        settings = [(key, _absolute(key, value, checkout)) for key, value in settings]
        settings += _origin_for_submodules(dict(settings), checkout)
    return os.fsencode("".join(config_text([*settings, *_FOR_A_COPY.items()])))


def _absolute(key: str, value: str, checkout: Path) -> str:
    is_path = _ADDRESS.fullmatch(key) and ":" not in value and not value.startswith("~")
    return Path(os.path.normpath(checkout / value)).as_posix() if value and is_path else value


def _origin_for_submodules(settings: dict[str, str], checkout: Path) -> list[tuple[str, str]]:
    """Return a read-only remote that is the checkout, if a submodule's address starts from there.

    A relative address starts from the remote, and from the work tree if there is no remote.
    """
    modules = checkout / ".gitmodules"
    if "remote.origin.url" in settings or not os.access(modules, os.R_OK) or not modules.is_file():
        return []
    if not _RELATIVE_SUBMODULE.search(modules.read_bytes()):
        return []
    return [("remote.origin.url", checkout.as_posix()), ("remote.origin.pushurl", os.devnull)]
