"""Kills the processes that tests leave behind, which are still in those tests' job objects."""

import sys
from contextlib import closing
from threading import Lock

from harness.system.windows import job_objects

assert sys.platform == "win32"


class ProcessTag:
    """A tag that a process and all its descendants carry, by which they can be found and killed."""

    def __init__(self) -> None:
        self._jobs: list[job_objects.WindowsJobObject] = []
        self._lock = Lock()

    def adopt(self, job: job_objects.WindowsJobObject) -> None:
        """Take over a job object that still has processes, and close those that have none left."""
        with self._lock:
            for finished in [each for each in self._jobs if each.is_empty()]:
                self._jobs.remove(finished)
                finished.close()
            self._jobs.append(job)

    def is_in_use(self) -> bool:
        """Tell whether a process with this tag is still running."""
        with self._lock:
            return not all(job.is_empty() for job in self._jobs)

    def kill_all(self) -> None:
        """Kill every process with this tag."""
        with self._lock:
            while self._jobs:
                with closing(self._jobs.pop()) as job:
                    job.end()
