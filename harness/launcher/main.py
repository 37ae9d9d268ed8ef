"""Gets one object: from the cell's last build, from ccache, or from the compiler.

An object is looked up by the key of a scan, which covers every input. ccache only stores the
objects, so nothing depends on what it notices by itself.
"""

import os

from harness.launcher import child, storage
from harness.launcher.command import CompilerInvocation
from harness.launcher.identity import digest
from harness.launcher.kept import LastBuiltObject
from harness.launcher.scan import CompileInputScan
from harness.launcher.settings import is_in_cell

REUSED, COMPILED = "reused", "compiled"
_STATISTICS = "CCACHE_STATSLOG"
_KEPT_BY_CCACHE = (".gcno", ".dwo", ".su", ".ci")
# CMake's scan for modules leaves these beside an object, where other objects are too.
_OF_CMAKE = (".modmap", ".ddi", ".ddi.d", ".ddi.i", ".o", ".obj", ".o.d", ".ccache")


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
        _explain(command, "went straight to the compiler, because not all its inputs can be known")
        return child.hand_over(words)
    if os.path.exists(_mark_of_uncacheable(command)):
        _explain(command, "went straight to the compiler, because no cache holds all its outputs")
        return child.hand_over(words)
    is_shared = command.settings.may_share and not scan.needs_place
    key = digest([scan.key, None if is_shared else command.settings.home])
    if not command.settings.recompile and (printed := kept.restore(key)):
        kept.renew(scan)
        _report(command, REUSED, kept)
        _explain(command, "was kept from the cell's last build, because its inputs are the same")
        return _relay(0, *printed)
    source, code, stdout, stderr = _compile(command, key, is_shared=is_shared)
    if code:
        _explain(command, "failed to compile")
        return _relay(code, stdout, stderr)
    cached = "came from the compiler cache, and not the last build"
    _explain(command, cached if source == REUSED else "was compiled", kept)
    # A file that changed meanwhile may not have reached the object, or is a further output.
    changed = [] if source == REUSED else [*scan.changes(command.settings)]
    beside = _side_outputs(command, scan)
    names = (os.path.basename(path) for path in changed if is_in_cell(path))
    writes_a_named_file = any(name in word for name in names for word in words)
    if writes_a_named_file or not all(name.endswith(_KEPT_BY_CCACHE) for name in beside):
        _never_cache(command, key)
    elif not changed:
        kept.keep(scan, None if beside else key, stdout, stderr)
        _report(command, source, kept)
    return _relay(code, stdout, stderr)


def _never_cache(command: CompilerInvocation, key: str) -> None:
    """Remember that the compile writes a file that no cache would bring back."""
    storage.save(_mark_of_uncacheable(command), True)
    if ccache := command.settings.ccache:
        child.capture([ccache, "--evict-namespace", key], _ccache_environment(command))


def _mark_of_uncacheable(command: CompilerInvocation) -> str:
    return os.path.join(command.settings.scans, f"{command.name}.uncacheable")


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

    if (new := scanner.scan(command)) and new.is_complete:
        storage.save(shared, vars(new))
    return new


def _compile(
    command: CompilerInvocation, key: str, *, is_shared: bool
) -> tuple[str, int, bytes, bytes]:
    """Compile, through ccache if there is one. Return the origin, the status and the output."""
    settings = command.settings
    # ccache reads /openmp as /o with a file's name, and drops it.
    if not settings.ccache or any(word.startswith("/openmp") for word in command.words):
        return COMPILED, *child.capture(command.words)
    statistics = command.absolute(f"{command.output}.ccache")
    variables = {
        # ccache expands variables in its settings.
        _STATISTICS: statistics.replace("$", "$$"),
        "CCACHE_BASEDIR": settings.home.replace("$", "$$") if is_shared else "",
        "CCACHE_NOHASHDIR" if is_shared else "CCACHE_HASHDIR": "1",
        "CCACHE_IGNOREOPTIONS": " ".join(f"{flag}*" for flag in command.preprocessor_flags),
        "CCACHE_NAMESPACE": key,
    }
    env = _ccache_environment(command) | variables
    outcome = child.capture([settings.ccache, *command.words], env)
    return REUSED if b"cache_hit" in _take_statistics(statistics) else COMPILED, *outcome


def _ccache_environment(command: CompilerInvocation) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("CCACHE_")}
    return env | command.settings.ccache_variables


def _take_statistics(statistics: str) -> bytes:
    """Return ccache's log of one compile, add it to the user's own log, and remove the file."""
    try:
        with open(statistics, "rb") as file:
            counters = file.read()
        os.unlink(statistics)
        with open(os.environ.get(_STATISTICS) or os.devnull, "ab") as file:
            file.write(counters)
    except OSError:
        return b""
    return counters.partition(b"\n")[2]


def _side_outputs(command: CompilerInvocation, scan: CompileInputScan) -> list[str]:
    """Return the further files that the compiler wrote beside the object, as for coverage."""
    directory, name = os.path.split(command.absolute(command.output))
    stem, expected = f"{os.path.splitext(name)[0]}.", (name, os.path.basename(command.depfile))
    others = (n for n in os.listdir(directory) if n.startswith(stem) and n not in expected)
    paths = (command.settings.portable(os.path.join(directory, each)) for each in others)
    return [path for path in paths if not (path.endswith(_OF_CMAKE) or scan.files.get(path))]


def _report(command: CompilerInvocation, source: str, kept: LastBuiltObject) -> None:
    """Add a line for the object to the log that the harness reads after the build."""
    line = f"{source} {kept.name} {command.absolute(command.output)}\n"
    with open(command.settings.log, "ab", buffering=0) as log:
        log.write(os.fsencode(line))


def _explain(command: CompilerInvocation, text: str, kept: LastBuiltObject | None = None) -> None:
    """Record for `--verbose` what became of the object, and why `kept` was not reused."""
    if command.settings.explanations:
        from harness.launcher.explain import record_explanation, why_not_kept

        reason = f", because {why_not_kept(command, kept)}" if kept else ""
        record_explanation(command, text + reason)


def _relay(code: int, stdout: bytes, stderr: bytes) -> int:
    """Print what the compiler printed, and return its exit status."""
    for descriptor, printed in ((1, stdout), (2, stderr)):
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(printed)
    return code
