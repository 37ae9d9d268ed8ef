"""Chooses a store of shared source files for each cell, and links the cell to it.

Links are made only to a store that no cell is running from. A run therefore links all its cells
before any starts. A cell that comes later joins a busy store if its links are there already, and
otherwise gets another store.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from threading import Event

from harness.cache import eviction, layout
from harness.cmake.cell_dir import STAMP, lock_cell_dir
from harness.cmake.workspace.cell_links import CellLinks
from harness.cmake.workspace.cell_paths import cell_home, link_readable_name, source_copy_in
from harness.cmake.workspace.permissions import make_private
from harness.cmake.workspace.shared_sources import SharedSources
from harness.cmake.workspace.shared_store import SharedFileStore
from harness.cmake.workspace.sharing_policy import (
    SharedFileChoice,
    is_worth_sharing,
    needs_hard_links,
)
from harness.cmake.workspace.sources import ProjectSources
from harness.model.errors import HostError, RunStopped
from harness.system import locks


class SourceFileSharing:
    """The part of a run that lets the source copies of its cells share their files."""

    def __init__(self, stop: Event) -> None:
        self._stop = stop
        self._stores: dict[Path, SharedFileStore] = {}

    def prepare(
        self, work: Path, cells: Sequence[str], sources: ProjectSources, held: ExitStack
    ) -> None:
        """Link the cells that no other run is using. Their store stays busy until `held` closes.

        A cell meets any error again itself.
        """
        if sources.project.in_place or not is_worth_sharing(sources.snapshot):
            return
        at_once = Event()
        at_once.set()
        with suppress(RunStopped, HostError, OSError), ExitStack() as locked:
            locked.enter_context(locks.hold(layout.linking_lock(work), self._stop))
            homes = []
            for cell in cells:
                with suppress(RunStopped, HostError):
                    lock_cell_dir(home := cell_home(work, cell), locked, at_once)
                    link_readable_name(home, work / cell)
                    homes.append(home)
            homes = [h for h in homes if _should_share(h, sources, has_peers=len(cells) > 1)]
            if homes:
                self._link([_links_of(home, sources) for home in homes], sources, held)

    def open(
        self, home: Path, sources: ProjectSources, held: ExitStack, *, may_share: bool
    ) -> SharedSources | None:
        """Ready the locked cell's sources for its steps. Return None if they are all its own."""
        is_shared = may_share and _should_share(home, sources, has_peers=False)
        if not (is_shared or CellLinks.were_ever_made(home)):
            return None
        with locks.hold(layout.linking_lock(layout.work_of(home)), self._stop):
            links = _links_of(home, sources)
            if is_shared:
                return SharedSources(links, self._link([links], sources, held), sources)
            links.remove()
            return None

    def _link(
        self, cells: list[CellLinks], sources: ProjectSources, held: ExitStack
    ) -> SharedFileStore:
        """Give each cell a store, and hold those until `held` closes. Return the last one."""
        work = layout.work_of(cells[0].home)
        for directory in _candidates(cells):
            with ExitStack() as attempt:
                eviction.use(directory, attempt, self._stop)
                make_private(directory)
                (directory / STAMP).touch()
                lock = locks.LockHandle(layout.store_lock(directory), attempt)
                if lock.take():
                    store, left = self._fill_and_link(directory, cells, sources), []
                else:
                    store = self._busy_store(directory)
                    fits = store.holds(sources.version)
                    left = [cell for cell in cells if not (fits and cell.lead_to(store))]
                if len(left) < len(cells):
                    if not lock.take(shared=True):
                        raise HostError(f"another program has locked {directory}. Run again.")
                    held.push(attempt.pop_all())
            if not (cells := left):
                break
        _remove_unused_stores(work)
        return store

    def _fill_and_link(
        self, directory: Path, cells: Sequence[CellLinks], sources: ProjectSources
    ) -> SharedFileStore:
        """Bring an idle store up to date, and link the cells to all its files."""
        self._stores.pop(directory, None)
        store, choice = SharedFileStore(directory), SharedFileChoice(sources)
        if not store.is_filled(sources.version, choice.digest):
            store.fill(sources.snapshot, choice.names(), sources.version, choice.digest, self._stop)
        incomplete = [cell for cell in cells if not cell.are_complete(store)]
        for cell in incomplete:
            cell.make(store, self._stop)
        if incomplete or store.has_retired_trees:
            store.record(sources.snapshot)
        self._stores[directory] = store
        return store

    def _busy_store(self, directory: Path) -> SharedFileStore:
        store = self._stores.get(directory)
        if not store or store.is_outdated:
            store = self._stores[directory] = SharedFileStore(directory)
            store.check()
        return store


def hold_shared_files(home: Path, top: Path, held: ExitStack, stop: Event) -> None:
    """Keep other runs from linking to the files of a locked cell, whose source copy is at `top`."""
    if (store := layout.store_of(home)) and store.is_dir():
        with locks.hold(layout.linking_lock(layout.work_of(home)), stop):
            held.enter_context(locks.hold(layout.store_lock(store), stop, shared=True))
    CellLinks(home, top).check_after_kill()


def _should_share(home: Path, sources: ProjectSources, *, has_peers: bool) -> bool:
    """Say whether a cell gains by sharing. One that is alone in its work directory does not."""
    if sources.project.in_place or not is_worth_sharing(sources.snapshot):
        return False
    if layout.store_of(home):
        return True
    others = (each for each in layout.entries_of_work(layout.work_of(home)) if each != home)
    has_peers = has_peers or any((each / STAMP).is_file() for each in others)
    return has_peers and needs_hard_links(sources.snapshot, home)


def _links_of(home: Path, sources: ProjectSources) -> CellLinks:
    """Return a cell's links, after voiding what a killed run may have built from a changed file."""
    if sources.snapshot.is_private:
        make_private(home)
    links = CellLinks(home, source_copy_in(home, sources.snapshot.top))
    links.check_after_kill()
    return links


def _candidates(cells: Sequence[CellLinks]) -> Iterator[Path]:
    """Yield the stores to try: first those that the cells are linked to, and then all in order."""
    own = sorted({store for cell in cells if (store := layout.store_of(cell.home))})
    yield from own
    stores = (layout.shared_store(layout.work_of(cells[0].home), number) for number in count())
    yield from (store for store in stores if store not in own)


def _remove_unused_stores(work: Path) -> None:
    directories = layout.entries_of_work(work)
    if len(stores := {*filter(layout.is_shared_store, directories)}) > 1:
        for store in stores.difference(map(layout.store_of, directories)):
            with ExitStack() as held:
                if locks.try_lock(layout.store_lock(store), held):
                    eviction.discard(store)
