"""The inputs of a compile, as its preprocessor once showed them, and the check that they hold."""

import os
from _collections_abc import Iterator  # Already loaded, where collections.abc is not.

from harness.launcher.identity import DIRECTORY, changed_since, content, has_other_links, identity
from harness.launcher.settings import CompilerLauncherSettings, is_in_cell


class CompileInputScan:
    """The inputs of one compile. Its paths have a placeholder for the cell's directory."""

    def __init__(
        self,
        *,
        key: str,
        files: dict[str, str | None],
        is_complete: bool,
        needs_place: bool,
        names_path: bool,
        needs_proof: bool,
        reads_own_path: bool,
        cache_entries: list[str],
    ) -> None:
        self.key = key
        """This is a digest of all the inputs. Compiles with equal keys differ only in paths."""
        self.files = files
        """This has the state of each path that was read or looked for. None means absent."""
        self.is_complete = is_complete
        """If true, the key stays the same for as long as the files do."""
        self.needs_place = needs_place
        """If true, the object can serve no cell but the one that compiled it."""
        self.names_path = names_path
        """If true, the code may hold the path of the cell's directory, or rely on its length."""
        self.needs_proof = needs_proof
        """If true, the object serves another path only if the compiler shows that it can."""
        self.reads_own_path = reads_own_path
        """If true, a file holds that path, and so would mean something else to another cell."""
        self.cache_entries = cache_entries
        """The key has placeholders for these toolchains and dependencies."""

    def is_current(self, settings: CompilerLauncherSettings) -> bool:
        """Say whether every file is as it was, and every absent path is absent still."""
        return next(self.changes(settings), None) is None

    def has_held_since(self, moment: int, settings: CompilerLauncherSettings) -> bool:
        """Say whether the scan is current, and no cell has changed a shared file and back."""
        shared = map(settings.local, self.shared_files(settings))
        return not any(changed_since(path, moment) for path in shared) and self.is_current(settings)

    def shared_files(self, settings: CompilerLauncherSettings) -> list[str]:
        """Return the cell's files that have other links, through which other cells could write."""
        present = (path for path, state in self.files.items() if state not in (None, DIRECTORY))
        return sorted(p for p in present if is_in_cell(p) and has_other_links(settings.local(p)))

    def changes(self, settings: CompilerLauncherSettings) -> Iterator[str]:
        """Yield the paths that are no longer as they were."""
        for path, state in self.files.items():
            if state is None:
                if os.access(settings.local(path), os.F_OK):
                    yield path
            elif state != state_of(path, settings):
                yield path


def state_of(path: str, settings: CompilerLauncherSettings) -> str | None:
    """Return the state of a portable path. A cell's files are made anew, so content decides."""
    return (content if is_in_cell(path) else identity)(settings.local(path))
