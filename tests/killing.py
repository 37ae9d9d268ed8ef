"""Runs that are cut short, and what has to hold of them afterwards."""

import os
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress

import psutil

from support import HARNESS, Finished, environment, show, wait_for

_TAG = "KILLING_TAG"


class Doomed:
    def __init__(self, process, tag, directory):
        self.process, self.tag, self.directory = process, tag, directory

    def family(self):
        """It and all that it started, daemons too."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(_TAG) == self.tag:
                    found.append(process)
        return found

    def journal_has(self, text):
        journal = self.directory / "journal.jsonl"
        return journal.exists() and text in journal.read_text("utf-8", "replace")

    def kill(self, number, *, everyone=False):
        """`everyone` as a batch system does, which may reach the children first."""
        for process in self.family() if everyone else ():
            with suppress(psutil.Error):
                if process.pid != self.process.pid:
                    process.send_signal(number)
        self.process.send_signal(number)
        self.process.wait(120)
        # That takes the warden too, so a child that was just starting is left to the next run.
        if not (everyone and number == signal.SIGKILL):
            self.assert_gone()

    def assert_gone(self):
        wait_for(lambda: not self.family(), 20)

    def remains(self):
        return Finished(self.process.returncode, "", self.directory, show(self.directory))


@contextmanager
def doomed(scratch, *arguments, command=None, **env):
    """`harness run`, with the directories that `support.run` has."""
    tag, directory = uuid.uuid4().hex, scratch / "run"
    places = ["--report", directory, "--work", scratch / "work"]
    words = map(str, [*(command or [*HARNESS, "run"]), *places, *arguments])
    with subprocess.Popen(
        list(words),
        cwd=scratch,
        env=environment(**env, **{_TAG: tag}),
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        run = Doomed(process, tag, directory)
        try:
            yield run
        finally:
            for each in run.family():
                with suppress(OSError):
                    os.kill(each.pid, signal.SIGKILL)


def timed(act):
    start = time.monotonic()
    return act(), time.monotonic() - start
