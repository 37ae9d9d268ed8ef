"""Tests use the user's toolchain cache, so that compilers are installed once, and nothing else
of the user's."""

import compileall
import gc
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import load_matrix
from harness.system.limits import HostLimits
from harness.toolchains.install import conda
from needs import NEEDS
from support import FIXTURES, ROOT, needs_linux, planned, run, skip_by, write

_FROM_CONDA = needs_linux("conda-forge's builds for Linux")
# One of these tests, started last, would leave the other cores idle.
_LONG = (
    "end_to_end/test_nox.py",
    "end_to_end/test_pytest_plugin.py",
    "triage/test_reduce.py",
    "cluster/test_dask.py",
    "toolchains/test_cuda.py",
    "docs/test_running.py",
    "triage/test_bisect.py",
    "differential/test_differential.py",
    "testing/test_frameworks.py",
    "triage/test_kinds.py",
)


def pytest_sessionstart():
    # Collecting makes a million objects that last, and looking for cycles in them takes seconds.
    gc.set_threshold(100_000)
    # Where Python writes no bytecode, each of the many runs would compile the harness anew.
    compileall.compile_dir(ROOT / "harness", quiet=1)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Use more workers than cores, since many tests wait for a time limit or a sleeping case."""
    return HostLimits().cores() + 2


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    for mark, *starts in NEEDS:
        for item in items:
            if item.nodeid.removeprefix("tests/").startswith(tuple(starts)):
                item.add_marker(mark)
    if worker := getattr(config, "workerinput", None):
        items[:] = _long_ones_first(items, worker["workercount"])
    gc.freeze()


def _long_ones_first(items, workers):
    """Put long files at the head of the equal slices that xdist first gives to its workers."""
    slices, rest = [[] for _ in range(workers)], []
    for item in items:
        file = item.nodeid.removeprefix("tests/").partition("::")[0]
        (slices[_LONG.index(file) % workers] if file in _LONG else rest).append(item)
    ordered = []
    for number, long_ones in enumerate(slices, 1):
        ordered += long_ones
        room = max(0, len(items) * number // workers - len(ordered))
        ordered, rest = ordered + rest[:room], rest[room:]
    return ordered


@pytest.fixture(scope="session", autouse=True)
def _plain_environment():
    for name in ("CC", "CXX", "CXXFLAGS", "MAX_JOBS", "CUDA_VISIBLE_DEVICES", "FORCE_COLOR"):
        os.environ.pop(name, None)
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"):
        os.environ.pop(name, None)


def _toolchain(tmp_path_factory, compiler):
    skip_by(_FROM_CONDA)
    scratch = tmp_path_factory.mktemp(compiler)
    result = run(scratch, "--source", FIXTURES / "calc", "--compiler", compiler)
    assert result.code == 0, result.output
    return result.cell["toolchain"]


@pytest.fixture(scope="session")
def gcc(tmp_path_factory):
    """A real gcc that is known to work: the host's, or an installed one."""
    return _toolchain(tmp_path_factory, "gcc")


@pytest.fixture(scope="session")
def clang(tmp_path_factory):
    return _toolchain(tmp_path_factory, "clang19")


@pytest.fixture(scope="session")
def sanitizing_clang(tmp_path_factory, clang):
    """A clang with its sanitizers' runtime, which the host's may lack: Debian packages it apart.

    Its `name` is what to give to `--compiler`.
    """
    axes = ["--compiler", "clang19", "--axis", "sanitizer=undefined"]
    (cell,) = planned("--source", FIXTURES / "calc", *axes).values()
    if cell["status"] == "unavailable":
        return _toolchain(tmp_path_factory, "clang20") | {"name": "clang20"}
    return clang | {"name": "clang19"}


@pytest.fixture(scope="session")
def installed():
    """Gives the prefix of a conda-forge package, which it installs in the cache if need be."""
    skip_by(_FROM_CONDA)

    def prefix(spec):
        bundle = conda.CondaEnv(name=spec, specs=(spec,))
        if not bundle.installed:
            conda.install_conda_env(bundle, lambda progress: None, threading.Event())
        return bundle.prefix

    return prefix


@pytest.fixture
def matrix_file(tmp_path):
    """Writes a matrix for the calc fixture. The text continues its [project] table."""

    def make(text="", source=FIXTURES / "calc"):
        return write(tmp_path / "matrix.toml", f"[project]\nsource = '{source}'\n{text}")

    return make


@pytest.fixture
def load(matrix_file):
    return lambda text="", **arguments: load_matrix(matrix_file(text), **arguments)


@pytest.fixture
def server(tmp_path):
    """The URL of a server, on loopback, for tmp_path/served. It logs to tmp_path/requests."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            with (tmp_path / "requests").open("a") as log:
                print(self.command, self.path, file=log)

    (tmp_path / "served").mkdir()
    handler = partial(Quiet, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()
