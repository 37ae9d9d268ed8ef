"""The rules by which cells share source files, without CMake."""

import mmap
import os
import shutil
from contextlib import ExitStack
from pathlib import Path
from threading import Event

import pytest

from harness.cache import eviction, layout
from harness.cmake import SourceCopy, SourceFileSharing, cell_home, link_readable_name, read_sources
from harness.cmake.cell_dir import CHECKPOINTS, lock_cell_dir
from harness.cmake.workspace import sharing_policy, snapshot, unlinked_files
from harness.cmake.workspace.sharing_policy import refused_in
from harness.commands import build_trees, remove_cache_entries
from quick import bare_project
from sharing_projects import add_data, inodes, sources_of
from support import contents, write

INPUT, LARGE = "data/input.txt", 10**6


class Run:
    """What a run does with its cells' sources."""

    def __init__(self, source, work, cells):
        self.sources, self.work, self.held = sources_of(source), work, ExitStack()
        self.sharing = SourceFileSharing(Event())
        self.sharing.prepare(work, cells, self.sources, self.held)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.held.close()

    def start(self, name, *, may_share=True):
        return Cell(self, name, may_share)


class Cell:
    def __init__(self, run, name, may_share):
        self.home, self._held = cell_home(run.work, name), run.held.enter_context(ExitStack())
        lock_cell_dir(self.home, self._held, Event())
        link_readable_name(self.home, run.work / name)
        self.shared = run.sharing.open(self.home, run.sources, self._held, may_share=may_share)
        self.copy = SourceCopy(self.home, run.sources.snapshot, self.shared)
        self.edited = self.copy.edited_sources()
        self.copy.update()
        self.top, self.input = self.copy.directory, self.copy.directory / INPUT

    def finish(self):
        with self._held:
            return self.shared.finish()


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sharing_policy, "_LEAST_BYTES", LARGE)
    return add_data(bare_project(tmp_path / "source", ""), LARGE)


@pytest.fixture
def work(source):
    return layout.work(source)


@pytest.fixture
def begin(source, work):
    return lambda cells="ab": Run(source, work, list(cells))


def files_of(top):
    files = (path for path in top.rglob("*") if path.is_file())
    return {
        file.relative_to(top): (file.read_bytes(), file.stat().st_mode, file.stat().st_mtime_ns)
        for file in files
    }


def stores(work):
    return [path for path in work.iterdir() if layout.is_shared_store(path)]


def test_files_are_stored_once_and_never_linked_to_the_checkout(begin, source, work):
    for _ in range(2):
        with begin("abc") as run:
            cells = [run.start(name) for name in "abc"]
            assert all(files_of(cell.top) == files_of(source) for cell in cells)
            assert [cell.finish() for cell in cells] == [[], [], []]
    assert len(inodes(work, "large.bin")) == len(inodes(work, INPUT)) == 1
    assert (source / INPUT).stat().st_nlink == 1


def test_a_small_project_and_a_lone_cell_keep_their_own_copies(begin, source):
    with begin("a") as run:
        assert run.start("a").shared is None
    (source / "large.bin").unlink()
    with begin() as run:
        assert run.start("b").input.stat().st_nlink == 1


def write_and_put_back(file):
    before = file.stat()
    for text in ("evil", "good"):
        file.write_text(text)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_through_memory(file):
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as memory:
        memory[:1] = b"f"


def append(file):
    with file.open("a") as opened:
        opened.write("!")


WRITES = {
    "in place": lambda file: file.write_text("evil"),
    "append": append,
    "truncate": lambda file: os.truncate(file, 0),
    "chmod": lambda file: file.chmod(0o600),
    "touch": lambda file: file.touch(),
    "rename": lambda file: file.rename(file.with_name("other")),
    "replace": lambda file: write(file.with_name("new"), "evil").replace(file),
    "remove": lambda file: file.unlink(),
    "link": lambda file: file.with_name("other").hardlink_to(file),
    "put back": write_and_put_back,
    "mmap": write_through_memory,
}


@pytest.mark.parametrize("act", WRITES.values(), ids=WRITES)
def test_a_write_voids_every_cell_that_could_see_it_once(begin, source, work, act):
    before = contents(source)
    with begin("abc") as run:
        writer, reader = run.start("a"), run.start("b")
        act(writer.input)
        assert (reader.finish(), writer.finish()) == ([INPUT], [INPUT])
        cells = [run.start(name) for name in "abc"]
        assert all(files_of(cell.top) == files_of(source) for cell in cells)
        act(cells[0].input)
        assert all(files_of(cell.top) == files_of(source) for cell in cells[1:])
        assert [cell.finish() for cell in cells] == [[], [], []]
    with begin("ad") as run:
        writer, reader = run.start("a"), run.start("d")
        act(writer.input)
        assert files_of(reader.top) == files_of(source)
        assert (reader.finish(), writer.finish()) == ([], [])
    assert len(inodes(work, "large.bin")) == 1
    assert contents(source) == before


def test_a_directory_that_a_cell_moved_is_put_back(begin, source):
    with begin() as run:
        mover = run.start("a")
        (mover.top / "data").rename(mover.top / "moved")
        write(mover.input, "evil")
        assert mover.finish() == [INPUT]
        assert files_of(run.start("a").top) == files_of(source)


def test_what_a_cell_adds_is_removed_and_voids_nothing(begin, source, monkeypatch):
    monkeypatch.setattr(unlinked_files, "SETTLED_NANOSECONDS", -(10**9))
    for _ in range(2):
        with begin() as run:
            cell = run.start("a")
            assert files_of(cell.top) == files_of(source)
            assert cell.copy.changes() == {}
            assert cell.finish() == []
        write(cell.top / "data/litter", "")
        assert [*cell.copy.changes()] == ["data/litter"]


@pytest.mark.parametrize("act", WRITES.values(), ids=WRITES)
def test_a_change_between_runs_is_repaired(begin, source, work, act):
    with begin() as run:
        (cell := run.start("a")).finish()
    act(cell.input)
    with begin() as run:
        cells = [run.start(name) for name in "ab"]
        assert all(files_of(cell.top) == files_of(source) for cell in cells)
        assert [cell.finish() for cell in cells] == [[], []]
    assert len(inodes(work, INPUT)) == 1


@pytest.mark.parametrize("is_written", [False, True])
def test_what_a_killed_run_built_is_kept_only_if_no_file_changed(begin, is_written):
    with begin() as run:
        writer, reader = run.start("a"), run.start("b")
        checkpoint = write(reader.home / CHECKPOINTS / "built", "")
        if is_written:
            write_and_put_back(writer.input)
    with begin("ac") as run:
        run.start("a").finish()
    with begin() as run:
        run.start("b")
    assert checkpoint.exists() != is_written


def test_a_run_beside_another_joins_its_store_and_sees_its_writes(begin, work):
    with begin() as first, begin() as second:
        writer, reader = first.start("a"), second.start("b")
        assert len(stores(work)) == 1
        append(writer.input)
        assert reader.finish() == [INPUT]


def test_a_run_of_other_sources_disturbs_none_that_is_under_way(begin, source, work):
    with begin("abc") as first:
        old = first.start("a")
        write(source / INPUT, "newer")
        with begin("bd") as second:
            new = second.start("b")
            assert (old.input.read_text(), new.input.read_text()) == ("good", "newer")
            assert first.start("c", may_share=False).input.stat().st_nlink == 1
            assert (old.finish(), new.finish()) == ([], [])
    with begin("abcd"):
        assert len(stores(work)) == len(inodes(work, "large.bin")) == 1
    assert sum(map(eviction.size_of, layout.entries_of_work(work))) < 1.1 * LARGE


def test_a_cell_that_the_user_deletes_during_a_run_ends_no_sharing(begin, work):
    with begin() as run:
        cell = run.start("a")
        shutil.rmtree(cell_home(work, "b"))
        assert INPUT in cell.finish()
        assert run.start("a").finish() == []
    with begin():
        assert len(inodes(work, "large.bin")) == 1


def test_edits_are_followed_and_named(begin, source, work):
    with begin() as run:
        run.start("a").finish()
    large = inodes(work, "large.bin")
    shutil.rmtree(source / "data")
    write(source / "data", "now a file")
    write(source / "new/deep/file", "").chmod(0o755)
    with begin() as run:
        cell = run.start("a")
        assert files_of(cell.top) == files_of(source)
        assert cell.edited == ["data", INPUT, "new", "new/deep", "new/deep/file"]
        assert cell.finish() == []
    assert inodes(work, "large.bin") == large


def test_a_read_only_directory_gets_its_links_and_keeps_its_mode(begin, source):
    for text in ("first", "second"):
        (source / INPUT).write_text(text)
        (source / "data").chmod(0o555)
        with begin() as run:
            cell = run.start("a")
            assert (cell.input.read_text(), cell.input.parent.stat().st_mode) == (text, 0o40555)
            assert cell.finish() == []


def test_a_shared_file_counts_once_and_is_not_removed_under_a_run(begin, work, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE_LIMIT", "1K")
    with begin("abc"):
        pass
    with begin("a") as run:
        cell = run.start("a")
        assert eviction.evict(before=float("inf")) == []
        assert {remove_cache_entries(each, dry_run=False) for each in build_trees(work)} == {None}
        assert cell.finish() == []
    monkeypatch.setenv("HARNESS_CACHE_LIMIT", f"{2 * LARGE // 10**6}M")
    assert eviction.evict(before=float("inf")) == []
    removed = [remove_cache_entries(each, dry_run=False) for each in build_trees(work)]
    assert LARGE < sum(removed) < 1.1 * LARGE
    assert [*filter(Path.is_dir, layout.entries_of_work(work))] == []
    assert [*filter(Path.is_symlink, work.iterdir())] == []


def test_a_work_directory_among_the_sources_adds_none(source):
    project = sources_of(source).project
    before = read_sources(project, [source / "work"]).snapshot.entries
    with Run(source, source / "work", ["a", "b"]):
        assert read_sources(project, [source / "work"]).snapshot.entries == before


def test_a_remembered_digest_is_of_the_same_files(source, monkeypatch):
    monkeypatch.setattr(snapshot, "SETTLED_NANOSECONDS", 10**12)
    assert not sources_of(source).snapshot.listing_id
    monkeypatch.setattr(snapshot, "SETTLED_NANOSECONDS", -(10**9))
    first, again = sources_of(source), sources_of(source)
    assert first.version == again.version
    assert "contents" not in vars(again.snapshot)
    before = (source / INPUT).stat()
    os.utime(write(source / INPUT, "evil"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert sources_of(source).version != first.version


@pytest.mark.parametrize(
    ("line", "refused"),
    [
        ("gzip: data/a.gz has 2 other links -- file ignored", {"data/a.gz"}),
        ("  gzip: a.gz has 1 other link  -- unchanged", {"data/a.gz"}),
        ("bzip2: Input file a.gz has 1 other link.", {"data/a.gz"}),
        ("xz: a.gz: Input file has more than one hard link, skipping", {"data/a.gz"}),
        ("gzip: a.gz: No such file, nor link", set()),
    ],
)
def test_a_programs_refusal_of_a_link_is_recognised(line, refused):
    assert refused_in(f"b.txt\n{line}\n", {"data/a.gz", "b.txt"}) == refused
