"""Projects that are large enough for their cells to share source files."""

import os

import pytest

from harness.cmake.workspace.sharing_policy import needs_hard_links
from harness.cmake.workspace.sources import read_sources
from harness.model.matrix import ProjectSettings
from support import write


def add_data(source, size=16 * 10**6):
    """Give a project data/input.txt and a large file. Skip the test where cells would not link."""
    write(source / "data/input.txt", "good")
    os.truncate(write(source / "large.bin", ""), size)
    if not needs_hard_links(sources_of(source).snapshot, source.parent):
        pytest.skip("needs a file system with hard links and precise times, and with no reflinks")
    return source


def sources_of(source):
    return read_sources(ProjectSettings(source=source), [])


def inodes(work, name):
    """The files that the cells of a work directory have under that name."""
    return {path.stat().st_ino for path in work.glob(f"[!.]*/source/*/{name}")}
