"""Every child is Python, so that these test the same on every system."""

import os
import shutil
import subprocess
import sys
import threading
import time

import psutil
import pytest

from harness.model.errors import RunStopped
from harness.system import process
from harness.system.process import CommandResult
from support import (
    WINDOWS,
    WINE,
    is_gone,
    needs_posix,
    needs_windows,
    python,
    python_script,
    wait_for,
    write,
)

SLEEPER = "[sys.executable, '-S', '-c', 'import time; time.sleep(600)']"
APART = "creationflags=0x208" if WINDOWS else "start_new_session=True"
"""With no console and a group of its own, or in a session of its own."""
# On Windows, ctypes catches a fault in the thread that called it.
BAD_ADDRESS = (
    "ctypes.windll.kernel32.CreateThread(0, 0, 8, 0, 0, 0)" if WINDOWS else "ctypes.string_at(8)"
)


def test_long_output_keeps_its_head_and_tail():
    code = r"sys.stdout.buffer.write(b'first\n' + b'x' * 5_000_000 + b'\nlast\n')"
    outcome = process.run_process(python(code), keep=100)
    assert outcome.ok
    assert outcome.output.startswith("first\n")
    assert outcome.output.endswith("last\n")
    assert "[4999912 bytes cut]" in outcome.output


def test_lines_arrive_whole_and_bad_bytes_do_no_harm():
    code = r"""
        print(end="a"); time.sleep(0.1); print("b")
        sys.stderr.buffer.write(b"\xff\x1a\nend")
    """
    lines = []
    assert process.run_process(python(code), on_line=lines.append).output == "ab\n\ufffd\x1a\nend"
    assert lines == ["ab", "\ufffd\x1a", "end"]


def test_arguments_arrive_as_they_were_given():
    words = ["", "a b", 'say "hi"', "C:\\a b\\", "%PATH% $HOME & ^ *", "caf\xe9 \u4e16"]
    assert (
        process.run_process(python("print(ascii(sys.argv[1:]))", *words)).output == f"{words!a}\n"
    )


def test_a_program_is_found_from_the_childs_directory_and_on_its_path(tmp_path):
    python_script(tmp_path / "my tools/greet", "print('hello')")
    env = {**os.environ, "Path" if WINDOWS else "PATH": str(tmp_path / "my tools")}
    assert process.run_process(["greet"], env=env).output == "hello\n"
    assert process.run_process(["my tools/greet"], cwd=tmp_path).output == "hello\n"
    assert process.run_process(["greet"], cwd=tmp_path / "my tools").code is None


def test_a_child_that_holds_the_pipe_is_ended_and_not_waited_for():
    code = f"print(subprocess.Popen({SLEEPER}, stdout=sys.stdout).pid)"
    outcome = process.run_process(python(code), timeout=300)
    assert outcome.ok
    wait_for(lambda: is_gone(int(outcome.output)), 10)


def test_a_child_that_may_linger_lives_and_prints_on(tmp_path):
    later = python(
        """
        while not os.path.exists("go"): time.sleep(0.01)
        print("x" * 2_000_000)
        open("done", "w")
        """
    )
    code = "subprocess.Popen(sys.argv[1:], stdout=sys.stdout)"
    assert process.run_process(python(code, *later), cwd=tmp_path, keep_children=True).ok
    (tmp_path / "go").touch()
    wait_for((tmp_path / "done").exists, 30)


def test_a_time_out_ends_descendants_that_left_the_group_and_ignore_sigterm():
    code = f"""
        import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print(subprocess.Popen({SLEEPER}, {APART}).pid)
        time.sleep(600)
    """

    class UntilItPrints:
        said = b""

        def printed(self, chunk):
            self.said += chunk

        def is_overdue(self):
            return self.said.endswith(b"\n")

    outcome = process.run_process(python(code), watch=UntilItPrints())
    assert outcome.timed_out
    wait_for(lambda: is_gone(int(outcome.output)), 10)


def test_a_time_limit_holds_for_one_that_never_stops_printing():
    outcome = process.run_process(python("while True: print('x' * 1000)"), timeout=1)
    assert outcome.timed_out
    assert 1 <= outcome.seconds < 10


def test_stop_ends_the_process():
    stop, pids = threading.Event(), []

    def heard(line):
        pids.append(int(line))
        stop.set()

    with pytest.raises(RunStopped):
        process.run_process(python("print(os.getpid()); time.sleep(600)"), stop=stop, on_line=heard)
    assert is_gone(pids[0])


@needs_windows("job objects")
def test_the_whole_tree_ends_when_the_harness_is_killed():
    tree = python(f"print(os.getpid(), subprocess.Popen({SLEEPER}, {APART}).pid); time.sleep(600)")
    code = "import sys; from harness.system import process as p; p.run(sys.argv[1:], on_line=print)"
    command = [sys.executable, "-u", "-c", code, *tree]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as harness:
        pids = [int(word) for word in harness.stdout.readline().split()]
        harness.kill()
    assert len(pids) == 2
    wait_for(lambda: all(map(is_gone, pids)), 10)


def test_what_cannot_start_is_an_outcome(tmp_path):
    garbage = tmp_path / "garbage.exe"
    garbage.write_bytes(b"MZ" + bytes(300))
    garbage.chmod(0o755)
    for command, cwd, named in [
        (["/no/such/program"], None, "/no/such/program"),
        ([garbage], None, "garbage.exe"),
        (python(""), tmp_path / "nowhere", "nowhere"),
    ]:
        outcome = process.run_process(command, cwd=cwd)
        assert outcome.code is None
        assert named in outcome.ending


@needs_posix("/bin/sh")
def test_a_script_without_a_first_line_is_given_to_the_shell(tmp_path):
    write(tmp_path / "bare", "echo hello").chmod(0o755)
    assert process.run_process([tmp_path / "bare"]).output == "hello\n"


def test_the_longest_command_can_be_started():
    word = "x" * process.LONGEST_COMMAND
    assert process.run_process(python("print(len(sys.argv[1]))", word)).output == f"{len(word)}\n"


@pytest.mark.parametrize(
    ("code", "posix", "windows"),
    [
        (f"import ctypes; {BAD_ADDRESS}; time.sleep(60)", "SIGSEGV", "access violation"),
        ("os.abort()", "SIGABRT", "abort"),
    ],
)
def test_a_crash_is_named(tmp_path, code, posix, windows):
    # Where abort() only exits with 3, the words before it have to tell.
    outcome = process.run_process(
        python(f"print('Assertion failed: x'); {code}"), cwd=tmp_path, timeout=60
    )
    assert outcome.signalled
    assert outcome.ending.startswith(windows if WINDOWS else posix)


def test_an_exit_is_no_crash_whatever_its_status():
    endings = [process.run_process(python(f"sys.exit({status})")) for status in (3, -1)]
    assert not any(outcome.signalled for outcome in endings)
    assert [o.ending for o in endings] == ["exit status 3", f"exit status {-1 if WINDOWS else 255}"]


@pytest.mark.parametrize(
    ("code", "ending"),
    [(0xC0000135, "a DLL was not found (0xC0000135)"), (0xC0001234, "exception (0xC0001234)")],
)
def test_the_statuses_of_windows_are_crashes(code, ending):
    outcome = CommandResult(code=code, output="")
    assert (outcome.signalled, outcome.ending) == (True, ending)


@needs_windows("error modes")
@pytest.mark.skipif(WINE, reason="Wine does not hand the error mode down")
def test_a_child_shows_no_error_dialogs():
    mode = process.run_process(
        python("import ctypes; print(ctypes.windll.kernel32.GetErrorMode())")
    )
    assert int(mode.output) & 0x8003 == 0x8003


def test_a_directory_can_be_removed_as_soon_as_its_process_has_been_ended(tmp_path):
    (directory := tmp_path / "busy").mkdir()
    code = f"print(subprocess.Popen({SLEEPER}, stdout=open('held', 'w')).pid)"
    assert process.run_process(python(code), cwd=directory).ok
    shutil.rmtree(directory)


def test_nothing_is_left_open():
    own = psutil.Process()
    count = own.num_handles if WINDOWS else own.num_fds
    process.run_process(python(""))
    before = count()
    for linger in (True, False) * 5:
        process.run_process(python("print()"), keep_children=linger)
        process.run_process(["/no/such/program"])
    time.sleep(0.2)
    assert count() < before + 5
