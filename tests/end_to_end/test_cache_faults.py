"""A cache of the tests' own, filled from a server on loopback, and then damaged or shared."""

import hashlib
import io
import json
import os
import shutil
import signal
import subprocess
import tarfile
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness.model.errors import HostError
from harness.toolchains.install import conda
from permissions import bound_by_permissions
from support import (
    HARNESS,
    capture,
    commit,
    environment,
    git,
    harness,
    needs_linux,
    project,
    show,
    wait_for,
    write,
)

pytestmark = needs_linux("a conda package for Linux")

LISTS = """
    find_file(ONE one.h REQUIRED)
    find_file(TWO two.h REQUIRED)
    add_executable(a a.cpp)
    target_compile_options(a PRIVATE -include${ONE} --include=${TWO})
    add_test(NAME passes COMMAND a)
    add_test(NAME fails COMMAND a now)
"""
MAIN = "int main(int n, char**) { return n + ONE != TWO; }"
FAULTS = ("cut", "gone", "changed")
RIGHT = {"passes": "passed", "fails": "failed"}
ARCHIVE, OBJECTS = "/one.tar.gz", "/one.git/objects"
INDEX, PACKAGE = "/noarch/repodata.json", "/noarch/two-1-0.tar.bz2"


def tar(mode, files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=mode) as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o644
            archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def served():
    """An archive, and a conda channel with one package."""
    header, record = "#define TWO 2\n", {"name": "two", "version": "1", "build": "0"}
    record |= {"build_number": 0, "depends": [], "subdir": "noarch"}
    listed = {"_path": "include/two.h", "path_type": "hardlink", "sha256": sha256(header.encode())}
    paths = {"paths_version": 1, "paths": [listed | {"size_in_bytes": len(header)}]}
    info = {"info/index.json": json.dumps(record), "info/paths.json": json.dumps(paths)}
    package = tar("w:bz2", {**info, "include/two.h": header})
    index = {"packages": {"two-1-0.tar.bz2": record | {"sha256": sha256(package)}}}
    return {
        ARCHIVE: tar("w:gz", {"include/one.h": "#define ONE 1\n"}),
        INDEX: json.dumps(index).encode(),
        PACKAGE: package,
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        place = self.server.place
        path = self.path.partition("?")[0]
        content, fault = place.files.get(path), place.fault_of(path)
        place.requests.append(path)
        password = f"Basic {b64encode(b'me:sword fish').decode()}"
        if path == ARCHIVE and self.headers["Authorization"] != password:
            return self.send_error(401)
        if content is None or fault == "gone":
            return self.send_error(404)
        content = content[:-1] + b"?" if fault == "changed" else content
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[: len(content) // 2 if fault in ("cut", "silent") else None])
        if fault == "silent":
            place.has_stalled = True
            self.rfile.read()  # Until the client hangs up.
        return None

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class Place:
    def __init__(self, top, port):
        self.top, self.cache, self.host = top, top / "cache", f"127.0.0.1:{port}"
        self.files, self.faults, self.requests = served(), {}, []
        self.has_stalled = False
        self.env = environment(HARNESS_CACHE=self.cache, HARNESS_CHANNEL=f"http://{self.host}")
        self.get_one("archive")

    def get_one(self, way):
        """As an `archive` or a `commit` of the matrix, or as CMake's `URL` or `GIT_REPOSITORY`."""
        url, checksum = f"http://me:sword%20fish@{self.host}/one", sha256(self.files[ARCHIVE])
        pinned = self._serve_repository() if way in ("commit", "GIT_REPOSITORY") else None
        entry = {
            "archive": f'one.archives = [{{ url = "{url}.tar.gz", sha256 = "{checksum}" }}]',
            "commit": f'one = {{ git = "{url}.git", commit = "{pinned}" }}',
        }
        details = {
            "URL": f"{url}.tar.gz URL_HASH SHA256={checksum}",
            "GIT_REPOSITORY": f"{url}.git GIT_TAG {pinned}",
        }
        fetching = f"""
            include(FetchContent)
            FetchContent_Declare(one {way} {details.get(way)} SOURCE_SUBDIR none)
            FetchContent_MakeAvailable(one)
            list(APPEND CMAKE_PREFIX_PATH ${{one_SOURCE_DIR}})
        """
        project(self.top / "source", (fetching if way in details else "") + LISTS, a=MAIN)
        write(
            self.top / "matrix.toml",
            f"""
            [project]
            source = "source"
            [dependencies]
            {entry.get(way, "")}
            two.conda = "two"
            """,
        )

    def _serve_repository(self):
        origin = project(self.top / "origin", "install(DIRECTORY include DESTINATION .)")
        write(origin / "include/one.h", "#define ONE 1")
        pinned = commit(origin)
        git(origin, "update-server-info")
        for file in filter(Path.is_file, (origin / ".git").rglob("*")):
            self.files[f"/one.git/{file.relative_to(origin / '.git')}"] = file.read_bytes()
        return pinned

    def fault_of(self, path):
        return next((fault for start, fault in self.faults.items() if path.startswith(start)), None)

    def run(self, *flags, through=()):
        """The exit code, and what was printed."""
        command = [*through, *HARNESS, "run", "matrix.toml", *flags]
        done = capture(command, cwd=self.top, env=self.env)
        assert "Traceback" not in done.stderr, done.stderr
        assert "sword" not in done.stdout + done.stderr
        return done.returncode, done.stdout + done.stderr

    def assert_right(self, report=None, **how):
        code, said = self.run(*(["--report", report] if report else []), **how)
        assert code == 1, said
        (cell,) = show(self.top / (report or "reports/latest"))["cells"]
        assert {test["binary"]: test["verdict"] for test in cell["tests"]} == RIGHT, said

    def damage(self, pattern, how):
        files = [
            file for file in self.cache.glob(pattern) if file.is_file() and not file.is_symlink()
        ]
        assert files
        for file in files:
            content = file.read_bytes()
            half = content[: len(content) // 2]
            damaged = {"emptied": b"", "cut": half, "garbled": half.ljust(len(content), b"\xfe")}
            file.write_bytes(damaged[how])


@pytest.fixture
def place(tmp_path, gcc, installed, monkeypatch):
    monkeypatch.setenv("PATH", f"{installed('ccache') / 'bin'}{os.pathsep}{os.environ['PATH']}")
    for name in ("CCACHE_DIR", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.place = Place(tmp_path, server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.place
        server.shutdown()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("how", ["cut", slow("emptied"), slow("garbled")])
def test_with_every_file_damaged_only_the_history_is_lost(place, how):
    place.assert_right()
    place.damage("**/*", how)
    if how != "emptied":
        code, said = place.run()
        assert (code, "is damaged. Delete it" in said) == (4, True), said
        shutil.rmtree(place.cache / "history")
    place.assert_right()


def test_a_test_program_that_was_emptied_does_not_pass_as_an_empty_script(place):
    place.assert_right()
    place.damage("work/*/*/build/a", "emptied")
    place.assert_right()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["emptied", "cut", "garbled"])
def test_each_kind_of_file_is_made_again(place, how):
    place.assert_right()
    kinds = ["toolchains/*/include/*", "dependencies/*/include/*", "downloads/index/*", "*/*.use"]
    kinds += [f"{name}/**/*" for name in ("probes", "offers", "templates", "timings", "locks")]
    kinds += ["ccache/**/*", "work/*/*/.harness*", "work/*/*/build/.cmake/**/*", "work/**/*"]
    for kind in kinds:
        place.damage(kind, how)
        if kind.startswith(("ccache", "downloads")):
            shutil.rmtree(place.cache / ("work" if kind.startswith("ccache") else "toolchains"))
        place.assert_right()


@pytest.mark.slow
@pytest.mark.parametrize("way", ["URL", "GIT_REPOSITORY", "commit"])
def test_damaged_sources_are_fetched_again(place, way):
    place.get_one(way)
    place.assert_right()
    place.damage("dependencies/**/one.h", "emptied")
    shutil.rmtree(place.cache / "work")
    assert place.run("--offline")[0] == 3
    place.assert_right()


@pytest.mark.parametrize(
    ("way", "file", "fault", "said"),
    [
        ("archive", ARCHIVE, "cut", "it was cut after"),
        slow("archive", ARCHIVE, "gone", "404"),
        slow("archive", ARCHIVE, "changed", "has the SHA-256"),
        slow("archive", INDEX, "cut", "could not look up two"),
        *(slow("archive", PACKAGE, fault, "could not install two") for fault in FAULTS),
        *(slow("commit", OBJECTS, fault, "could not get") for fault in FAULTS),
        slow("URL", ARCHIVE, "cut", "partial file"),
        slow("URL", ARCHIVE, "gone", "FetchContent could not get one"),
        slow("URL", ARCHIVE, "changed", "its hash is not the one given"),
        slow("GIT_REPOSITORY", OBJECTS, "cut", "FetchContent could not get one"),
    ],
)
def test_a_bad_download_exits_4_and_leaves_nothing_that_counts(place, way, file, fault, said):
    place.get_one(way)
    place.faults[file] = fault
    code, printed = place.run()
    assert (code, said in printed) == (4, True), printed
    place.faults.clear()
    place.assert_right()


@pytest.mark.parametrize(
    ("way", "file"),
    [
        ("archive", ARCHIVE),
        slow("archive", INDEX),
        slow("archive", PACKAGE),
        slow("commit", OBJECTS),
        slow("URL", ARCHIVE),
    ],
)
def test_a_silent_server_does_not_hold_up_ctrl_c(place, way, file):
    place.get_one(way)
    place.faults[file] = "silent"
    with subprocess.Popen([*HARNESS, "run", "matrix.toml"], cwd=place.top, env=place.env) as run:
        try:
            wait_for(lambda: place.has_stalled)
            run.send_signal(signal.SIGINT)
            assert run.wait(20) == 130
        finally:
            run.kill()


@pytest.mark.slow
@pytest.mark.parametrize("file", [INDEX, PACKAGE])
def test_an_install_gives_up_on_a_silent_server(place, monkeypatch, file):
    for name in ("HARNESS_CACHE", "HARNESS_CHANNEL"):
        monkeypatch.setenv(name, place.env[name])
    monkeypatch.setattr(conda, "_PATIENCE_SECONDS", 3)
    place.faults[file] = "silent"
    with pytest.raises(HostError, match="did not answer in 3 s"):
        conda.install_conda_env(
            conda.CondaEnv(name="two", specs=("two",)), print, threading.Event()
        )
    place.faults.clear()
    place.assert_right()


@pytest.mark.parametrize("state", ["empty", slow("filled")])
def test_a_read_only_cache_is_named(place, state):
    place.cache.mkdir()
    if state == "filled":
        place.assert_right()
    subprocess.run(["chmod", "-R", "a-w", place.cache], check=True)
    code, said = place.run(through=bound_by_permissions())
    assert (code, str(place.cache) in said, "HARNESS_CACHE" in said) == (4, True, True), said


@pytest.mark.slow
def test_a_run_does_without_the_parts_that_only_save_time(place):
    place.assert_right()
    shutil.rmtree(place.cache / "work")
    names = ("ccache", "probes", "offers", "templates", "timings", "programs")
    subprocess.run(["chmod", "-R", "a-w", *names], cwd=place.cache, check=True)
    place.assert_right(through=bound_by_permissions())


@pytest.mark.parametrize(("way", "runs"), [("archive", 2), slow("archive", 6), slow("URL", 3)])
def test_runs_at_once_share_an_empty_cache_and_its_work_directory(place, way, runs):
    place.get_one(way)
    with ThreadPoolExecutor(runs) as pool:
        list(pool.map(place.assert_right, [f"run{number}" for number in range(runs)]))
    assert (place.requests.count(ARCHIVE), place.requests.count(PACKAGE)) == (1, 1)


@pytest.mark.parametrize("difference", ["define", slow("source")])
def test_unlike_runs_in_one_work_directory_each_test_their_own_build(tmp_path, gcc, difference):
    """Their cells have one id. Each test lingers, to give the other run time to replace it."""
    lists = """
        add_executable(a a.cpp)
        target_compile_definitions(a PRIVATE CODE=${CODE})
        add_test(NAME t COMMAND sh -c "sleep 1; ./a")
    """

    def outcome(code):
        own, given = (code, 0) if difference == "source" else (0, code)
        flags = ["--source", sources[own], "-D", f"CODE={given}", "--work", tmp_path / "work"]
        return harness("run", *flags, "--offline", "--report", tmp_path / f"run{code}").returncode

    sources = [
        project(tmp_path / f"source{n}", lists, a=f"int main() {{ return CODE + {n}; }}")
        for n in (0, 1)
    ]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(outcome, (0, 1))) == [0, 1]
