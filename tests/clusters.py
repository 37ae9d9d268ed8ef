"""Real Dask clusters on loopback. Each worker is a process with its own cache and directory."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from harness.system.files import cache_dir
from support import HARNESS, Finished, environment, script, show, wait_for

LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, directory, *flags):
        self.directory, self.flags, self.processes = directory, flags, {}
        directory.mkdir(exist_ok=True)
        file = directory / "scheduler.json"
        self._start("scheduler", "dask_scheduler", "--port", "0", "--scheduler-file", file)
        wait_for(lambda: file.exists() and file.read_text().endswith("}"), 120)
        self.address = json.loads(file.read_text())["address"]

    def add(self, name, *, gpu=None, nanny=False):
        """`gpu` is a line of a stand-in for nvidia-smi."""
        home = self.directory / name
        (home / "cache").mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (home / "cache/toolchains").symlink_to(cache_dir() / "toolchains")
        smi = script(home / "bin/nvidia-smi", f"echo '{gpu}'" if gpu else "exit 9")
        flags = ["--name", name, "--nthreads", "1", "--local-directory", home]
        env = {"HARNESS_CACHE": home / "cache", "PATH": f"{smi.parent}:{os.environ['PATH']}"}
        flags += [] if nanny else ["--no-nanny"]
        self._start(name, "dask_worker", self.address, *flags, WORKER=name, **env)
        wait_for(lambda: "Registered to" in (self.directory / f"{name}.log").read_text(), 120)

    def _start(self, name, module, *arguments, **env):
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.{module}",
            *arguments,
            *LOCAL,
            *self.flags,
        ]
        with (self.directory / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)),
                cwd=self.directory,
                env=environment(**env),
                stdout=log,
                stderr=log,
            )

    def kill(self, name):
        """With all that it has started, as when a machine goes."""
        process = self.processes.pop(name)
        with suppress(psutil.Error):
            process.send_signal(signal.SIGSTOP)
            for each in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    each.kill()
        process.kill()
        process.wait()

    def close(self):
        for name in list(self.processes):
            self.kill(name)


class Started:
    """`harness run`, in the background."""

    def __init__(self, directory, *arguments, **env):
        self.directory, self.log = directory, directory.with_suffix(".log")
        command = [*HARNESS, "run", "--report", *map(str, [directory, *arguments])]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=environment(**env), stdout=log, stderr=log)

    def finished(self):
        try:
            code = self.process.wait(600)
        finally:
            self.process.kill()
        output = self.log.read_text()
        assert "Traceback" not in output, output
        return Finished(code, output, self.directory, show(self.directory))


def essence(result):
    """What has to be the same wherever it ran."""
    return result.code, [
        (
            *(cell[key] for key in ("id", "status", "reason", "log")),
            cell["toolchain"] and cell["toolchain"]["version"],
            [(each["file"], each["line"], each["message"]) for each in cell["diagnostics"]],
            sorted(
                (t["binary"], t["case"] or "", t["verdict"], t["message"]) for t in cell["tests"]
            ),
        )
        for cell in result.json["cells"]
    ]
