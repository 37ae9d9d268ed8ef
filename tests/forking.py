"""Runs the `harness` command in a fork of a process that has imported it already.

Importing the harness takes longer than most of the tests' runs. A fork is still a process of its
own, with its own arguments, environment, directory, streams and exit code. Tests of start-up,
signals or limits start `support.HARNESS` instead.

Run as a program, this file is the server that forks.
"""

import atexit
import codecs
import gc
import importlib
import itertools
import os
import pickle
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

_READ_AT_START = ("PYTHON", "LC_", "LANG", "LD_", "TZ")
# These are never loaded by the command, or only by a run on a cluster.
_NOT_PRELOADED = ("__main__", "windows", "cluster", "nox", "integrations", "pytest_", "installer")


def _start_up_settings(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


class ForkServers:
    """Two servers that take turns, so that two runs in a row hash strings differently."""

    def __init__(self):
        self._env = dict(os.environ)
        self._lock = threading.Lock()
        self._turns = itertools.cycle(range(2))
        self._sockets = {}

    def can_run(self, env):
        """Tell whether a new interpreter with this environment would be like the servers'."""
        return sys.platform == "linux" and _start_up_settings(env) == _start_up_settings(self._env)

    def run(self, arguments, *, cwd, env, timeout):
        """Run the command, and return what `subprocess.run` would with text captured."""
        ours, theirs = socket.socketpair()
        with ours, tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            with theirs, self._lock:
                descriptors = [theirs.fileno(), out.fileno(), err.fileno()]
                socket.send_fds(self._next_server(), [b"."], descriptors)
            ours.settimeout(timeout)
            ours.sendall(pickle.dumps((arguments, Path(cwd or "").absolute(), env)))
            code = int(ours.recv(16))
            out.seek(0)
            err.seek(0)
            return subprocess.CompletedProcess(arguments, code, out.read(), err.read())

    def _next_server(self):
        if (turn := next(self._turns)) not in self._sockets:
            ours, theirs = socket.socketpair()
            with theirs:
                command = [sys.executable, "-P", __file__]
                server = subprocess.Popen(
                    command, stdin=theirs, stdout=subprocess.DEVNULL, cwd="/", env=self._env
                )
            atexit.register(server.wait)
            atexit.register(ours.close)
            self._sockets[turn] = ours
        return self._sockets[turn]


def _preload(package):
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if not any(word in module.name for word in _NOT_PRELOADED):
            loaded = importlib.import_module(module.name)
            if module.ispkg:
                _preload(loaded)


def _look_up_the_installation():
    """Do once the look-ups that depend only on what is installed, and not on a run's settings."""
    from harness.cmake import cell_dir

    for tool in ("cmake", "ctest", "ninja"):
        cell_dir.build_tool_path(tool)
    cell_dir.cmake_root_dir()
    sysconfig.get_config_vars()
    codecs.lookup("utf-8-sig")


def _serve():
    """Fork for each request until the tests end. Return only in a fork, with its request."""
    requests = socket.socket(fileno=0)
    running = {}
    while True:
        for ready in select.select([requests, *running], [], [])[0]:
            if ready is not requests:
                pid, client = running.pop(ready)
                os.close(ready)
                with client, suppress(OSError):
                    client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                continue
            _, descriptors, *_ = socket.recv_fds(requests, 1, 3)
            if not descriptors:
                for pid, _ in running.values():
                    os.kill(pid, signal.SIGKILL)
                os._exit(0)
            client = socket.socket(fileno=descriptors[0])
            with client.makefile("rb") as file:
                request = pickle.load(file)
            if not (pid := os.fork()):
                for each in (requests, client, *(other for _, other in running.values())):
                    each.detach()
                for number, given in enumerate(
                    [os.open(os.devnull, os.O_RDONLY), *descriptors[1:]]
                ):
                    os.dup2(given, number)
                os.closerange(3, os.sysconf("SC_OPEN_MAX"))
                return request
            running[os.pidfd_open(pid)] = pid, client
            for each in descriptors[1:]:
                os.close(each)


def _draw_a_new_owner():
    """Give this fork its own number to mark its children with, as an import would have."""
    from harness.system.posix import orphans

    inherited = orphans.OWNER
    importlib.reload(orphans)
    for name, module in sys.modules.items():
        if name.startswith("harness.") and vars(module).get("OWNER") == inherited:
            module.OWNER = orphans.OWNER


def _leave_early(exit_codes):
    """Exit without tearing down the modules, for which a fork would copy all its memory."""
    for code in exit_codes:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def _main():
    import harness
    from harness.cli.main import main

    exit_codes = []
    atexit.register(_leave_early, exit_codes)  # The first to be registered is the last to run.
    gc.disable()
    _preload(harness)
    _look_up_the_installation()
    gc.freeze()
    arguments, cwd, env = _serve()
    gc.enable()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    tempfile.tempdir = None
    _draw_a_new_owner()
    try:
        main()
    except SystemExit as end:
        exit_codes.append(end.code or 0)
        raise


if __name__ == "__main__":
    _main()
