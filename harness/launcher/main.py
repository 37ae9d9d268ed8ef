"""Gets one object: from the cell's last build, from ccache, or from the compiler.

Each is asked for the key of a scan, which covers every input. ccache only stores the objects, so
nothing depends on what it notices by itself.
"""

import os

from harness.launcher import child, storage
from harness.launcher.command import Compile
from harness.launcher.identity import digest
from harness.launcher.kept import KeptObject
from harness.launcher.scan import Scan
from harness.launcher.settings import Settings

REUSED, COMPILED = "reused", "compiled"
_STATISTICS = "CCACHE_STATSLOG"


def main(words: list[str]) -> int:
    """Do what the compiler's command would do, and return its exit status."""
    # It leads a project's own ccache here, and would lead a compiler that is a link to ccache too.
    os.environ.pop("CCACHE_PREFIX", None)
    settings = Settings.inherited()
    command = settings and Compile.of(words, settings)
    if not command:
        return _relay(*child.capture(words))
    # The compiler would write through the hard link, into the object that is kept.
    storage.remove(command.output)
    kept = KeptObject(command)
    if not (scan := _scan(command, kept)):
        return _relay(*child.capture(words))
    is_shared = command.settings.may_share and not scan.needs_place
    key = digest([scan.key, None if is_shared else command.settings.home])
    if not command.settings.recompile and (said := kept.restore(key)):
        kept.renew(scan)
        _report(command, REUSED, kept)
        return _relay(0, *said)
    source, code, stdout, stderr = _compile(command, key, is_shared=is_shared)
    # A file that changed meanwhile may not have reached the object, or may be a further output.
    if code == 0 and (source == REUSED or scan.is_current(command.settings)):
        kept.keep(scan, None if _has_side_outputs(command) else key, stdout, stderr)
        _report(command, source, kept)
    return _relay(code, stdout, stderr)


def _scan(command: Compile, kept: KeptObject) -> Scan | None:
    """Return a scan that holds now: the cell's own, another cell's, or a new one."""
    settings = command.settings
    if (own := kept.scan) and own.is_complete and own.is_current(settings):
        return own
    shared = os.path.join(settings.scans, command.name)
    if (fields := storage.load(shared)) and (other := Scan(**fields)).is_current(settings):
        return other
    from harness.launcher import scanner

    if (new := scanner.scan(command)) and new.is_complete:
        storage.save(shared, vars(new))
    return new


def _compile(command: Compile, key: str, *, is_shared: bool) -> tuple[str, int, bytes, bytes]:
    """Compile, through ccache if there is one. Say first whether the object came from there."""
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
    env = {name: value for name, value in os.environ.items() if not name.startswith("CCACHE_")}
    env |= settings.ccache_variables | variables
    outcome = child.capture([settings.ccache, *command.words], env)
    return REUSED if b"cache_hit" in _take(statistics) else COMPILED, *outcome


def _take(statistics: str) -> bytes:
    """Return ccache's log of one compile and remove it. It is added to the user's own log."""
    try:
        with open(statistics, "rb") as file:
            counters = file.read()
        os.unlink(statistics)
        with open(os.environ.get(_STATISTICS) or os.devnull, "ab") as file:
            file.write(counters)
    except OSError:
        return b""
    return counters.partition(b"\n")[2]


def _has_side_outputs(command: Compile) -> bool:
    """Say whether the compiler wrote further files beside the object, as it does for coverage."""
    folder, name = os.path.split(command.absolute(command.output))
    stem, expected = f"{os.path.splitext(name)[0]}.", (name, os.path.basename(command.depfile))
    others = (each for each in os.listdir(folder) if each.startswith(stem) and each not in expected)
    # CMake's scan for modules leaves these there.
    return any(not each.endswith((".modmap", ".ddi", ".ddi.d", ".ddi.i")) for each in others)


def _report(command: Compile, source: str, kept: KeptObject) -> None:
    line = f"{source} {kept.name} {command.absolute(command.output)}\n"
    with open(command.settings.log, "ab", buffering=0) as log:
        log.write(os.fsencode(line))


def _relay(code: int, stdout: bytes, stderr: bytes) -> int:
    for descriptor, printed in ((1, stdout), (2, stderr)):
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(printed)
    return code
