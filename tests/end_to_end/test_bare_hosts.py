"""Hosts that lack what a desktop has: a home directory, standard streams, or room on a disk."""

import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from harness.model.errors import HostError, UsageError
from harness.system import cache_location, disk_space
from harness.system.files import cache_dir
from support import HARNESS, environment, needs_linux, run, show, write

pytestmark = needs_linux("namespaces and /dev/full")


@pytest.fixture
def source(tmp_path):
    text = """
        cmake_minimum_required(VERSION 3.22)
        project(bare NONE)
        enable_testing()
        add_test(NAME t COMMAND ${CMAKE_COMMAND} -E true)
    """
    return write(tmp_path / "source/CMakeLists.txt", text).parent


def unshared(*flags):
    if subprocess.run(["env", "unshare", *flags, "true"], capture_output=True).returncode:
        pytest.skip("needs a namespace of its own")
    return ["unshare", *flags]


def in_shell(script, *command, before=(), **options):
    """The script has the command as "$@"."""
    words = [*before, "sh", "-c", script, "sh", *map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_a_nameless_user_without_a_home_or_any_stream_gets_a_run(tmp_path, source):
    stranger = unshared("--map-user=43210", "--map-group=43210")
    env = {"PATH": os.environ["PATH"], "TMPDIR": str(tmp_path)}
    command = *HARNESS, "run", "--source", source, "--offline"
    done = in_shell('"$@" <&- >&- 2>&-', *command, before=stranger, env=env, cwd=tmp_path)
    assert done.returncode == 0
    assert show(tmp_path / "reports/latest")["cells"][0]["status"] == "passed"
    assert (tmp_path / "matrix-harness-43210").stat().st_mode & 0o777 == 0o700


def test_the_temporary_cache_is_a_last_resort_and_never_someone_elses(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert cache_location.default_cache(str(tmp_path / "new/cache")) == tmp_path / "new/cache"
    directory = cache_location.default_cache("/dev/null/.cache/matrix-harness")
    assert directory.parent == tmp_path
    directory.chmod(0o777)
    with pytest.raises(HostError, match="Set HARNESS_CACHE"):
        cache_location.default_cache(None)


def test_a_cache_in_an_unknown_home_is_refused(monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", "~no-such-user/cache")
    with pytest.raises(UsageError, match="Give an absolute path"):
        cache_dir()


@pytest.mark.parametrize(
    ("redirection", "command", "code", "said"),
    [
        (">&-", "schema", 0, ""),
        ("2>&-", "show nowhere", 2, ""),
        ("2>/dev/full", "show nowhere", 2, ""),
        (">/dev/full", "schema", 4, "standard output could not be written: No space left"),
    ],
)
def test_a_stream_that_cannot_be_written(redirection, command, code, said):
    done = in_shell(f'"$@" {redirection}', *HARNESS, *command.split())
    assert (done.returncode, done.stdout) == (code, "")
    assert said in done.stderr


def test_a_reader_that_has_gone_changes_no_exit_code():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*HARNESS, "schema"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


def on_a_small_disk(tmp_path, options, *command, **env):
    (tmp_path / "disk").mkdir()
    script = f'mount -t tmpfs -o {options} small disk && "$@"'
    before = unshared("--map-root-user", "--mount")
    return in_shell(script, *command, before=before, cwd=tmp_path, env=environment(**env))


def test_a_configure_that_fills_the_disk_does_not_count(tmp_path, source):
    with (source / "CMakeLists.txt").open("a") as file:
        file.write('execute_process(COMMAND sh -c "cat /dev/zero > ${CMAKE_BINARY_DIR}/big")\n')
        file.write('execute_process(COMMAND truncate -s -100K "${CMAKE_BINARY_DIR}/big")\n')
    flags = "--source", source, "--offline", "--work", "disk/work", "--report", "run"
    done = on_a_small_disk(tmp_path, "size=2m", *HARNESS, "run", *flags)
    assert (done.returncode, "no space is left" in done.stdout) == (4, True), done.stdout
    assert show(tmp_path / "run")["cells"][0]["status"] == "interrupted"


def test_triage_on_a_full_disk_is_incomplete(tmp_path, source):
    with (source / "CMakeLists.txt").open("a") as file:
        file.write("add_test(NAME red COMMAND ${CMAKE_COMMAND} -E false)\n")
    directory = run(tmp_path, "--source", source, "--offline").directory
    flags = directory, "--offline", "--work", "disk/work"
    done = on_a_small_disk(tmp_path, "size=100k", *HARNESS, "triage", *flags)
    assert (done.returncode, "Free some" in done.stderr) == (4, True), done.stderr
    assert show(directory)["triage"]["complete"] is False


@pytest.mark.parametrize("options", ["size=4k", "nr_inodes=1", "nr_inodes=2"])
def test_a_history_on_a_full_disk_is_no_bad_usage(tmp_path, options):
    file = write(tmp_path / "out.xml", "<testsuite><testcase name='a'/></testsuite>")
    done = on_a_small_disk(tmp_path, options, *HARNESS, "merge", file, "--history", "disk/history")
    said = " ".join((done.stdout + done.stderr).split())
    assert (done.returncode, "Free some" in said) == (4, True), said


def test_a_tmpdir_without_room_for_one_more_file_is_named(tmp_path):
    code = """if True:
        from harness.system import disk_space
        try:
            disk_space.check([], "Cannot create temporary file: No space left\\n  on device")
        except Exception as error:
            print(error)
    """
    command = sys.executable, "-c", code
    done = on_a_small_disk(tmp_path, "size=9g,nr_inodes=1", *command, TMPDIR=tmp_path / "disk")
    assert f"no space is left for {tmp_path / 'disk'}" in done.stdout


@pytest.mark.parametrize(("free", "raised"), [(0, HostError), (10**10, KeyError)])
def test_an_unforeseen_error_is_put_down_to_the_disk_only_if_it_is_full(monkeypatch, free, raised):
    usage = shutil.disk_usage("/")._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda directory: usage)
    with pytest.raises(raised), disk_space.explaining_errors():
        raise KeyError("targets")
