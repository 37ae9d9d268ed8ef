"""Starts a child process suspended, so that it is in a job object before it can start another."""

import _winapi
import errno
import msvcrt
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Thread

from harness.system.windows import api, job_objects, orphans

assert sys.platform == "win32"

LONGEST_COMMAND = 24_000
"""This leaves a margin below the 32,767 characters that Windows allows for a command line."""
CHUNK = 256 * 1024
_PEEK_SECONDS = 0.01
_SUSPENDED = 0x4
# This suppresses the dialogs for a missing DLL, a crash and a missing file. Children inherit it.
_NO_DIALOGS = 0x1 | 0x2 | 0x8000
_SUFFIXES = (".exe", ".com", ".bat", ".cmd")
_UNSTARTABLE = {errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR}
# These mean a bad name, a wrong processor, quarantine, a need for elevation and a bad manifest.
_UNSTARTABLE_WINERRORS = {123, 216, 225, 740, 14001}


def is_unstartable(error: OSError) -> bool:
    """Tell whether a failure to start is the program's own fault, and not the host's."""
    return error.errno in _UNSTARTABLE or error.winerror in _UNSTARTABLE_WINERRORS


def command_line(command: Sequence[str]) -> str:
    """Quote a command as the user would type it on this system."""
    return subprocess.list2cmdline(command)


class ChildProcess:
    """A running child process, with its standard output and error in one pipe."""

    def __init__(
        self,
        command: Sequence[str | Path],
        cwd: Path | None,
        env: Mapping[str, str] | None,
        mark: orphans.ProcessTag | None,
    ) -> None:
        self._mark = mark
        with ExitStack() as held:
            self._job = job_objects.WindowsJobObject()
            self._job_is_ours = True
            held.callback(self._close_job)
            self._pipe, writing = _pipe()
            held.callback(os.close, self._pipe)
            try:
                self._process = held.enter_context(_start(command, cwd, env, writing))
            finally:
                os.close(writing)
            held.callback(self._process.kill)
            access = _winapi.PROCESS_ALL_ACCESS
            self._handle = _winapi.OpenProcess(access, False, self._process.pid)
            held.callback(api.CloseHandle, self._handle)
            self._job.add(self._handle)
            api.NtResumeProcess(self._handle)
            self._held = held.pop_all()

    def poll(self) -> int | None:
        """Return the exit status, or None if the process is still running."""
        return self._process.poll()

    def wait(self, seconds: float) -> None:
        """Wait until the process exits, for at most this long."""
        api.wait(self._handle, seconds)

    def wait_for_output(self, seconds: float) -> bool:
        """Wait for output or an exit. Return False if there is surely nothing to read."""
        if self._unread_bytes():
            return True
        self.wait(min(seconds, _PEEK_SECONDS))  # An anonymous pipe cannot be waited for.
        return bool(self._unread_bytes())

    def read(self) -> bytes:
        """Return all that the pipe holds, without waiting."""
        return os.read(self._pipe, size) if (size := self._unread_bytes()) else b""

    def may_print(self) -> bool:
        """Tell whether any process may still write to the pipe."""
        try:
            _winapi.PeekNamedPipe(msvcrt.get_osfhandle(self._pipe))
        except BrokenPipeError:
            return False
        return True

    def end(self) -> None:
        """Kill the process and its descendants, and wait for it."""
        self._job.end()
        self._process.wait()

    def leave_descendants(self) -> None:
        """Let the descendants of the exited process live on, and discard their output."""
        if self._job.is_empty():
            return
        if self._mark:
            self._job_is_ours = False
            self._mark.adopt(self._job)
        else:
            self._job.keep_processes()
        Thread(target=_drain, args=[os.dup(self._pipe)], daemon=True).start()

    def close(self) -> None:
        """Release the pipe and the handles of the process."""
        self._held.close()

    def _close_job(self) -> None:
        if self._job_is_ours:
            self._job.close()

    def _unread_bytes(self) -> int:
        with suppress(BrokenPipeError):
            return int(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(self._pipe))[0])
        return 0


def _pipe() -> tuple[int, int]:
    """Make a pipe larger than the usual 4 KiB, which a child would fill between two polls."""
    reading, writing = _winapi.CreatePipe(None, CHUNK)
    return (
        msvcrt.open_osfhandle(reading, os.O_RDONLY | os.O_NOINHERIT),
        msvcrt.open_osfhandle(writing, os.O_WRONLY | os.O_NOINHERIT),
    )


def _start(
    command: Sequence[str | Path], cwd: Path | None, env: Mapping[str, str] | None, output: int
) -> subprocess.Popen[bytes]:
    api.SetErrorMode(api.GetErrorMode() | _NO_DIALOGS)
    # If both `PATH` and `Path` are given, keep the later one. Windows would take the first.
    variables = {n.upper(): (n, v) for n, v in (os.environ if env is None else env).items()}
    program = _find_program(str(command[0]), cwd or Path(), variables.get("PATH", ("", ""))[1])
    try:
        return subprocess.Popen(
            [program, *command[1:]],
            cwd=cwd,
            env=dict(variables.values()),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            # With a hidden console of its own, it neither gets our Ctrl-C nor can send us one.
            creationflags=_SUSPENDED | subprocess.CREATE_NO_WINDOW,
        )
    except OSError as error:
        error.filename = str(cwd if error.errno == errno.ENOTDIR else program)
        raise


def _find_program(name: str, cwd: Path, path: str) -> Path:
    """Find a program in the child's directory and PATH. Windows would search this process's."""
    is_bare = Path(name).name == name
    directories = [cwd / each.strip('"') for each in path.split(";") if each] if is_bare else [cwd]
    names = [name + suffix for suffix in _SUFFIXES]
    if name.lower().endswith(_SUFFIXES):
        names = [name]
    elif not is_bare:
        names.append(name)
    for file in (directory / each for directory in directories for each in names):
        if os.path.isfile(file):  # noqa: PTH113
            return file.absolute()
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)


def _drain(pipe: int) -> None:
    """Read and discard a pipe, so that a child that still writes to it neither blocks nor fails."""
    with suppress(OSError):
        while True:
            _winapi.ReadFile(msvcrt.get_osfhandle(pipe), CHUNK)
    os.close(pipe)
