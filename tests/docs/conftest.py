import shutil

import pytest

from harness.cache import layout
from manual import Reader
from support import needs_linux, skip_by


@pytest.fixture(scope="session")
def reader(tmp_path_factory):
    skip_by(needs_linux("the compilers that the manual names"))
    reader = Reader(tmp_path_factory.mktemp("home"))
    yield reader
    shutil.rmtree(layout.work(reader.project), ignore_errors=True)
