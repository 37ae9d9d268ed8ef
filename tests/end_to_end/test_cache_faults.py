"""A cache of the tests' own, filled from a server on loopback, and then damaged or shared."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import HARNESS, environment, needs_linux, project, show, write

pytestmark = needs_linux("a conda package for Linux")

LISTS = """
    find_file(ONE one.h REQUIRED)
    find_file(TWO two.h REQUIRED)
    add_executable(a a.cpp)
    target_compile_options(a PRIVATE -include${ONE} --include=${TWO})
    add_test(NAME passes COMMAND a)
    add_test(NAME fails COMMAND a now)
"""
RIGHT = {"passes": "passed", "fails": "failed"}
PACKAGE = "/noarch/two-1-0.tar.bz2"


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
        "/one.tar.gz": tar("w:gz", {"include/one.h": "#define ONE 1\n"}),
        "/noarch/repodata.json": json.dumps(index).encode(),
        PACKAGE: package,
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        place = self.server.place
        content, fault = place.files.get(self.path), place.faults.get(self.path)
        place.requests.append(self.path)
        password = f"Basic {b64encode(b'me:sword fish').decode()}"
        if self.path == "/one.tar.gz" and self.headers["Authorization"] != password:
            return self.send_error(401)
        if content is None or fault == "gone":
            return self.send_error(404)
        content = content[:-1] + b"?" if fault == "changed" else content
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)
        return None

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class Place:
    def __init__(self, top, port):
        self.top, self.cache, self.host = top, top / "cache", f"127.0.0.1:{port}"
        self.files, self.faults, self.requests = served(), {}, []
        project(top / "source", LISTS, a="int main(int n, char**) { return n + ONE != TWO; }")
        url, checksum = f"http://me:sword%20fish@{self.host}/one.tar.gz", self.files["/one.tar.gz"]
        write(
            top / "matrix.toml",
            f"""
            [project]
            source = "source"
            [dependencies]
            one.archives = [{{ url = "{url}", sha256 = "{sha256(checksum)}" }}]
            two.conda = "two"
            """,
        )

    def run(self, *flags, through=()):
        """The exit code, and what was printed."""
        env = environment(HARNESS_CACHE=self.cache, HARNESS_CHANNEL=f"http://{self.host}")
        command = [*through, *HARNESS, "run", "matrix.toml", *flags]
        done = subprocess.run(command, cwd=self.top, env=env, capture_output=True, text=True)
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


@pytest.mark.parametrize(
    ("file", "fault", "said"),
    [
        ("/one.tar.gz", "cut", "it was cut after"),
        slow("/one.tar.gz", "gone", "404"),
        slow("/one.tar.gz", "changed", "has the SHA-256"),
        slow(PACKAGE, "cut", "could not install two"),
        slow(PACKAGE, "gone", "could not install two"),
        slow(PACKAGE, "changed", "could not install two"),
    ],
)
def test_a_bad_download_exits_4_and_leaves_nothing_that_counts(place, file, fault, said):
    place.faults[file] = fault
    code, printed = place.run()
    assert (code, said in printed) == (4, True), printed
    place.faults.clear()
    place.assert_right()


def bound_by_permissions():
    """What to put before a command. root gives up the right to write everywhere."""
    if os.geteuid():
        return []
    through = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    with suppress(OSError):
        if subprocess.run([*through, "true"]).returncode == 0:
            return through
    pytest.skip("needs a user whom permissions bind")


def test_a_read_only_cache_is_named(place):
    place.cache.mkdir(0o555)
    code, said = place.run(through=bound_by_permissions())
    assert (code, str(place.cache) in said, "HARNESS_CACHE" in said) == (4, True, True), said


@pytest.mark.slow
def test_a_run_does_without_the_parts_that_only_save_time(place):
    place.assert_right()
    shutil.rmtree(place.cache / "work")
    names = ("ccache", "probes", "offers", "templates", "timings", "programs")
    subprocess.run(["chmod", "-R", "a-w", *names], cwd=place.cache, check=True)
    place.assert_right(through=bound_by_permissions())


@pytest.mark.parametrize("runs", [2, slow(6)])
def test_runs_at_once_share_an_empty_cache_and_its_work_folder(place, runs):
    with ThreadPoolExecutor(runs) as pool:
        list(pool.map(place.assert_right, [f"run{number}" for number in range(runs)]))
    assert (place.requests.count("/one.tar.gz"), place.requests.count(PACKAGE)) == (1, 1)
