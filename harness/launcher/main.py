"""Gets one object: from the cell's last build, from the compiler cache, or from the compiler.

An object is looked up by the key of a scan, which covers every input. ccache only stores the
objects, so nothing depends on what it notices by itself.
"""

import os
import time

from harness.launcher import child, storage
from harness.launcher.command import CompilerInvocation
from harness.launcher.identity import digest
from harness.launcher.kept import LastBuiltObject
from harness.launcher.reporting import COMPILED, REUSED, explain, relay, report
from harness.launcher.scan import CompileInputScan

_CACHED_BESIDE = (".gcno", ".dwo", ".su", ".ci")
# CMake's scan for modules leaves these beside an object, where other objects are too.
_OF_CMAKE = (".modmap", ".ddi", ".ddi.d", ".ddi.i", ".o", ".obj", ".o.d")
_STARTED = time.time_ns()


def main(words: list[str]) -> int:
    """Do what the compiler's command would do, and return its exit status."""
    # CCACHE_PREFIX makes a project's own ccache call the launcher. If it stayed set, a compiler
    # that is a link to ccache would call the launcher again.
    os.environ.pop("CCACHE_PREFIX", None)
    if not (command := CompilerInvocation.of(words)):
        return child.hand_over(words)
    # The compiler would write through the hard link, into the object that is kept.
    storage.remove(command.output)
    kept = LastBuiltObject(command)
    if not (scan := _scan(command, kept)):
        explain(command, "went straight to the compiler, because not all its inputs can be known")
        return child.hand_over([*command.wrapper, *words])
    if not command.settings.recompile and (printed := kept.restore(_own_key(command, scan))):
        kept.renew(scan)
        report(command, REUSED, kept)
        explain(command, "was kept from the cell's last build, because its inputs are the same")
        return relay(0, *printed)
    if not command.settings.ccache:
        return _compile(command, scan, kept, None)
    return _fetch_or_compile(command, scan, kept)


def _own_key(command: CompilerInvocation, scan: CompileInputScan) -> str:
    """Return the key of an object that has this cell's paths."""
    return digest([scan.key, command.settings.home, command.settings.top, scan.cache_entries])


def _first_key(command: CompilerInvocation, scan: CompileInputScan) -> str:
    """Return the key under which any cell's object is sought first."""
    return _own_key(command, scan) if scan.needs_place or not command.settings.top else scan.key


def _scan(command: CompilerInvocation, kept: LastBuiltObject) -> CompileInputScan | None:
    """Return a scan that is current: the cell's own, another cell's, or a new one."""
    settings = command.settings
    if (own := kept.scan) and own.is_complete and own.is_current(settings):
        return own
    shared = os.path.join(settings.scans, command.name)
    fields = storage.load(shared)
    if fields and (other := CompileInputScan(**fields)).is_current(settings):
        return other
    from harness.launcher import scanner

    if (new := scanner.scan(command)) and new.is_complete and not new.reads_own_path:
        storage.save(shared, vars(new))
    return new


def _fetch_or_compile(
    command: CompilerInvocation, scan: CompileInputScan, kept: LastBuiltObject
) -> int:
    """Take the object from the compiler cache, or else compile it while other cells wait."""
    from harness.launcher.cached_object import CachedObject
    from harness.launcher.ccache_store import fetch
    from harness.launcher.compile_lock import CompileLock
    from harness.launcher.proof.stored import proof_for

    key, lock = _first_key(command, scan), CompileLock()
    while not command.settings.recompile:
        lock.acquire(key)
        if not (fields := fetch(command.settings, key)):
            break
        lock.release()
        cached = CachedObject(**fields)
        if mismatch := cached.mismatch(
            command, scan, lambda: proof_for(command, scan, lock, _STARTED)
        ):
            key = digest([key, mismatch])
            continue
        printed = cached.deliver(command, scan)
        explain(command, "came from the compiler cache, and not the last build", kept)
        kept.keep(scan, None if cached.beside else _own_key(command, scan), printed, cached.timing)
        report(command, REUSED, kept)
        lock.take_core_back()
        return relay(0, *printed)
    if lock.has_waited:
        lock.release()  # The other cell has stored nothing, so this one will hardly do so.
    lock.take_core_back()
    return _compile(command, scan, kept, key)


def _compile(
    command: CompilerInvocation, scan: CompileInputScan, kept: LastBuiltObject, key: str | None
) -> int:
    """Run the compiler, keep its object, and store that in the compiler cache under the key."""
    # sccache adds this variable to its own key, which covers fewer inputs. A file that was written
    # during a compile is not shared again, so what sccache has stored from it is never asked for.
    shared = scan.shared_files(command.settings)
    buster = digest([scan.key, shared]) if shared else scan.key
    env = {**os.environ, "SCCACHE_C_CUSTOM_CACHE_BUSTER": buster} if command.wrapper else None
    date, began = time.time(), time.monotonic()
    code, stdout, stderr = child.capture([*command.wrapper, *command.words], env)
    # A wrapper such as sccache may not have run the compiler.
    timing = date, 0.0 if command.wrapper else time.monotonic() - began
    if code or not os.path.isfile(command.output):
        explain(command, "failed to compile")
        return relay(code, stdout, stderr)
    beside = _side_outputs(command, scan)
    # A file that changed meanwhile may not have reached the object, or is a further output.
    is_current = scan.has_held_since(_STARTED, command.settings)
    if not is_current or not all(path.endswith(_CACHED_BESIDE) for path in beside):
        explain(command, "was compiled, and no cache holds all its inputs and outputs")
        return relay(code, stdout, stderr)
    explain(command, "was compiled", kept)
    if key:
        from harness.launcher.cached_object import CachedObject
        from harness.launcher.ccache_store import store

        if not command.depfile or os.path.isfile(command.depfile):
            cached = CachedObject.of(command, scan, (stdout, stderr), beside, timing)
            store(command.settings, key, vars(cached))
    kept.keep(scan, None if beside else _own_key(command, scan), (stdout, stderr), timing)
    report(command, COMPILED, kept)
    return relay(code, stdout, stderr)


def _side_outputs(command: CompilerInvocation, scan: CompileInputScan) -> list[str]:
    """Return the further files that the compiler wrote beside the object, as for coverage."""
    directory, name = os.path.split(command.absolute(command.output))
    stem, expected = f"{os.path.splitext(name)[0]}.", (name, os.path.basename(command.depfile))
    others = (n for n in os.listdir(directory) if n.startswith(stem) and n not in expected)
    paths = (os.path.join(directory, each) for each in others if not each.endswith(_OF_CMAKE))
    return [path for path in paths if not scan.files.get(command.settings.portable(path))]
