"""A compile's results as the compiler cache holds them, and how another cell takes them."""

import os
from _collections_abc import Callable  # Already loaded, where collections.abc is not.

from harness.launcher.command import CompilerInvocation
from harness.launcher.identity import digest
from harness.launcher.scan import CompileInputScan


class CachedObject:
    """The results of one compile, with the paths of the cell that ran it."""

    def __init__(
        self,
        *,
        places: list[bytes],
        data: bytes,
        depfile: bytes,
        printed: tuple[bytes, bytes],
        beside: dict[str, bytes],
        edits: list[tuple[int, int, int]],
        fixed: list[int],
        timing: tuple[float, float],
    ) -> None:
        self.places = places
        """These are the source copy, the cell's directory, and the entries of the cache in use."""
        self.data, self.depfile, self.printed = data, depfile, printed
        self.beside = beside
        """These are the further files that the compiler wrote beside the object, by name."""
        self.edits, self.fixed = edits, fixed
        """These are as in `ObjectPaths`."""
        self.timing = timing
        """These are the time at which the compiler started, and the seconds that it took."""

    @classmethod
    def of(
        cls,
        command: CompilerInvocation,
        scan: CompileInputScan,
        printed: tuple[bytes, bytes],
        beside: list[str],
        timing: tuple[float, float],
    ) -> "CachedObject":
        """Collect what the command has just made."""
        places, data = _places(command, scan), _read(command.output)
        edits, fixed = [], {*range(len(places[0]))}
        if command.settings.top and not (scan.needs_place or beside):
            from harness.launcher.relocation import ObjectPaths

            paths = ObjectPaths(command, scan, data)
            data, edits, fixed = bytes(paths.data), paths.edits, paths.fixed
        return cls(
            places=places,
            data=data,
            depfile=_read(command.depfile or os.devnull),
            printed=printed,
            beside={os.path.basename(path): _read(path) for path in beside},
            edits=edits,
            fixed=sorted(fixed),
            timing=timing,
        )

    def mismatch(
        self, command: CompilerInvocation, scan: CompileInputScan, prove: Callable[[], bytes | None]
    ) -> str | None:
        """Return a digest of what keeps this cell from taking the object, or None if nothing does.

        Cells with equal digests may be able to share an object of their own. `prove` returns the
        characters whose places in the path matter, or None if all of the path may.
        """
        if not (self.edits or self.fixed or scan.names_path):
            return None
        places = self.places[:2], _places(command, scan)[:2]
        theirs, ours = (
            [len(top), len(home), [top[at : at + 1] for at in self.fixed]] for top, home in places
        )
        if theirs != ours:
            return digest(ours)
        if not scan.needs_proof or places[0] == places[1]:
            return None
        sought = prove()
        there, here = (
            [(at, byte) for at, byte in enumerate(top) if sought is None or byte in sought]
            for top, _ in places
        )
        return None if there == here else digest(here)

    def deliver(self, command: CompilerInvocation, scan: CompileInputScan) -> tuple[bytes, bytes]:
        """Write the files as this cell's compiler would have. Return what it would have printed."""
        places, data = _places(command, scan), bytearray(self.data)
        for offset, start, size in self.edits:
            data[offset : offset + size] = places[0][start : start + size]
        moves = dict(zip(self.places, places, strict=True))
        directory = os.path.dirname(command.output)
        files = {os.path.join(directory, name): text for name, text in self.beside.items()}
        if command.depfile:
            escaped = {_for_make(old): _for_make(new) for old, new in moves.items()}
            files[command.depfile] = _moved(self.depfile, escaped)
        for path, content in (*files.items(), (command.output, bytes(data))):
            with open(path, "wb") as file:
                file.write(content)
        return _moved(self.printed[0], moves), _moved(self.printed[1], moves)


def _places(command: CompilerInvocation, scan: CompileInputScan) -> list[bytes]:
    settings = command.settings
    return [*map(os.fsencode, (settings.top or settings.home, settings.home, *scan.cache_entries))]


def _moved(text: bytes, moves: dict[bytes, bytes]) -> bytes:
    """Replace each old path, in the order given, and leave the new ones alone."""
    if not moves:
        return text
    (old, new), *others = moves.items()
    return new.join(_moved(part, dict(others)) if part else part for part in text.split(old))


def _for_make(path: bytes) -> bytes:
    return path.replace(b" ", b"\\ ").replace(b"#", b"\\#").replace(b"$", b"$$")


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
