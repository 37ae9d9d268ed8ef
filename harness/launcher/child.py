"""Starts the compiler, its preprocessor or ccache."""

import os
import sys

_CANNOT_START = 127
_SIGNALLED = 128

CapturedOutput = tuple[int, bytes, bytes]
"""This holds the exit status as a shell gives it, the standard output and the standard error."""


def capture(words: list[str], env: dict[str, str] | None = None) -> CapturedOutput:
    """Run a command to its end, and return its exit status and what it printed."""
    try:
        code, stdout, stderr = _run(words, dict(os.environ) if env is None else env)
    except OSError as error:
        return _CANNOT_START, b"", _cannot_start(words, error)
    return _SIGNALLED - code if code < 0 else code, stdout, stderr


def hand_over(words: list[str]) -> int:
    """Run a command with this process's streams, and return its exit status."""
    try:
        if sys.platform == "win32":
            import subprocess

            return subprocess.call(words)
        os.execvp(words[0], words)
    except OSError as error:
        os.write(2, _cannot_start(words, error))
        return _CANNOT_START


def _cannot_start(words: list[str], error: OSError) -> bytes:
    return os.fsencode(f"error: cannot start {words[0]}: {error.strerror}\n")


if sys.platform == "win32":

    def _run(words: list[str], env: dict[str, str]) -> CapturedOutput:
        import subprocess

        done = subprocess.run(words, env=env, capture_output=True, check=False)
        return done.returncode, done.stdout, done.stderr

else:

    def _run(words: list[str], env: dict[str, str]) -> CapturedOutput:
        # Importing subprocess would take longer than a hit in ccache does.
        import select

        pipes = {1: os.pipe(), 2: os.pipe()}
        streams = [(os.POSIX_SPAWN_DUP2, writer, number) for number, (_, writer) in pipes.items()]
        pid = os.posix_spawnp(words[0], words, env, file_actions=streams)
        printed: dict[int, list[bytes]] = {}
        for reader, writer in pipes.values():
            os.close(writer)
            printed[reader] = []
        unfinished = list(printed)
        while unfinished:
            for reader in select.select(unfinished, [], [])[0]:
                printed[reader].append(chunk := os.read(reader, 2**16))
                if not chunk:
                    unfinished.remove(reader)
                    os.close(reader)
        stdout, stderr = map(b"".join, printed.values())
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), stdout, stderr
