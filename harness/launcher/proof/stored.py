"""Gets the proof for an object from the compiler cache, so that only one cell has to make it."""

import os

from harness.launcher.ccache_store import fetch, store
from harness.launcher.command import CompilerInvocation
from harness.launcher.compile_lock import CompileLock
from harness.launcher.identity import digest
from harness.launcher.scan import CompileInputScan


def proof_for(
    command: CompilerInvocation, scan: CompileInputScan, lock: CompileLock, started: int
) -> bytes | None:
    """Return what `characters_that_matter` does, for any cell whose paths are as long."""
    settings = command.settings
    key = digest([scan.key, "proof", *(len(os.fsencode(p)) for p in (settings.top, settings.home))])
    lock.acquire(key)
    try:
        if stored := fetch(settings, key):
            characters: bytes | None = stored["characters"]
            return characters
        from harness.launcher.proof.probe import characters_that_matter

        lock.take_core_back()
        characters = characters_that_matter(command)
        if not scan.has_held_since(started, settings):
            return None
        store(settings, key, {"characters": characters})
        return characters
    finally:
        lock.release()
