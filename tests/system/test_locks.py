import subprocess
import sys
from contextlib import ExitStack

import pytest
from filelock import FileLock, Timeout

from harness.system.locks import LockHandle, try_lock
from support import wait_for

HOLDER = """
import contextlib, pathlib, sys, time
from harness.system.locks import try_lock
with contextlib.ExitStack() as held:
    print(try_lock(pathlib.Path(sys.argv[1]), held), flush=True)
    time.sleep(600)
"""


def is_free(path, **how):
    with ExitStack() as held:
        return try_lock(path, held, **how)


@pytest.mark.parametrize("name", ["new/a.lock", "a.use"])
@pytest.mark.parametrize("shared", [True, False])
def test_only_shared_holders_get_along(tmp_path, name, shared):
    with ExitStack() as held:
        assert try_lock(tmp_path / name, held, shared=shared)
        assert is_free(tmp_path / name, shared=True) == shared
        assert not is_free(tmp_path / name)
    assert is_free(tmp_path / name)


def test_a_lock_binds_other_processes_until_its_holder_is_killed(tmp_path):
    path = tmp_path / "a.lock"
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline().strip() == b"True"
            assert not is_free(path, shared=True)
        finally:
            holder.kill()
    wait_for(lambda: is_free(path), 10)


def test_a_holder_can_step_down_and_others_read_its_note(tmp_path):
    with ExitStack() as held:
        first, second = (LockHandle(tmp_path / "a.lock", held) for _ in range(2))
        assert first.take() and first.take(shared=True) and second.take(shared=True)
        first.write(b"\n\r\n\x1a!")
        assert second.read(5) == b"\n\r\n\x1a!"
    assert is_free(tmp_path / "a.lock")


def test_a_record_can_be_written_while_it_is_locked(tmp_path):
    with ExitStack() as held:
        assert try_lock(tmp_path / "a.use", held, shared=True)
        (tmp_path / "a.use").write_text("123")
        assert (tmp_path / "a.use").read_text() == "123"


def test_it_is_the_same_lock_as_the_installers(tmp_path):
    with FileLock(tmp_path / "a.lock"):
        assert not is_free(tmp_path / "a.lock")
    with ExitStack() as held:
        assert try_lock(tmp_path / "a.lock", held)
        with pytest.raises(Timeout):
            FileLock(tmp_path / "a.lock").acquire(blocking=False)
