"""Watches the files that one cell shares with others, from its first step to its last."""

from collections.abc import Iterable

from harness.cmake.workspace.cell_links import CellLinks
from harness.cmake.workspace.shared_store import SharedFileStore
from harness.cmake.workspace.sharing_policy import refused_in, stop_sharing
from harness.cmake.workspace.sources import ProjectSources
from harness.cmake.workspace.unlinked_files import UnlinkedFileLister
from harness.system.files import digest


class SharedSources:
    """One running cell's use of a store. Its results stand only if `finish` finds no change."""

    def __init__(self, links: CellLinks, store: SharedFileStore, sources: ProjectSources) -> None:
        self.home, self.store = links.home, store
        self._links, self._sources = links, sources
        self._unshareable: set[str] = set()
        links.make_private(links.unreliable(store))
        linked = store.names.difference(links.private) if links.private else store.names
        key = digest([store.version, sorted(links.private)])
        self.lister = UnlinkedFileLister(links.home, links.top, linked, key)
        private = {name: sources.snapshot.entries[name] for name in sorted(links.private)}
        self.own_entries = store.entries_left_out(sources.snapshot) | private
        """These are the directories and files of the sources that the cell does not share."""
        links.begin_use()

    def read_output(self, texts: Iterable[str]) -> None:
        """Look in what the cell's programs printed for a file that they refused as a link."""
        for text in texts:
            self._unshareable |= refused_in(text, self.lister.linked)

    def has_changes(self) -> bool:
        """Say whether anything that the cell shares has stopped being as good as its own copy."""
        if not self._unshareable:
            self._check()
        return bool(self._unshareable)

    def finish(self) -> list[str]:
        """Return the shared files that void the cell's results, and stop sharing those."""
        links, store, entries = self._links, self.store, self._sources.snapshot.entries
        names = self._check()
        # A cell's directory that the user deletes says nothing about what the project writes.
        spared = {n for n in names if store.has_only_lost_links(n, f"{links.top}/{n}", entries[n])}
        stop_sharing(self._sources, names - spared)
        links.end_use(is_trusted=not names)
        links.make_private(names)
        self.lister.save()
        return sorted(names)

    def _check(self) -> set[str]:
        self.store.check()
        self._unshareable |= self._links.unreliable(self.store)
        return self._unshareable
