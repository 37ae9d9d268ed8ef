"""Triages a run, and adds the findings to its directory."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.engine.running import variables
from harness.model.errors import Stopped, UsageError
from harness.model.events import Origin, Triaged
from harness.model.findings import Triage
from harness.model.results import Run
from harness.record import journal
from harness.record.folder import (
    NOTEBOOK,
    PAGE,
    TRIAGE,
    RunFolder,
    check_way_for_triage,
    followed,
    take,
)
from harness.record.masking import Mask
from harness.report.causes import faults
from harness.report.page.write import write_findings
from harness.system import locks, usage
from harness.system.cache_layout import TRIAGE_WORK
from harness.system.interrupts import stopping
from harness.system.limits import Limits
from harness.system.slots import job_count
from harness.toolchains.host import Host
from harness.triage.bisect import commits, versions
from harness.triage.findings import findings_of
from harness.triage.grouping import facts_of, leads_of
from harness.triage.lab.lab import Lab
from harness.triage.lab.notebook import Notebook
from harness.triage.lab.rig import Rig
from harness.triage.lab.setting import setting_of
from harness.triage.lead import Inquiry
from harness.triage.request import Request
from harness.triage.steps import Steps


def triage(request: Request, say: Callable[[str], None]) -> tuple[Run, int | None]:
    """Triage a run. Return the run with its findings, and the signal that interrupted triage, if
    any.

    `say` is called with each line of progress.
    """
    began, stop = time.time(), threading.Event()
    origin = journal.read_events(request.folder)[0].origin
    with ExitStack() as held:
        path = _claim(followed(request.folder), held)
        signals = held.enter_context(stopping(stop))
        run = journal.read_run(path)
        if not faults(run):
            _record(Triage(complete=True, findings=()), RunFolder(path, Mask(())))
        else:
            timer = threading.Timer(min(request.budget, threading.TIMEOUT_MAX), stop.set)
            timer.start()
            held.callback(timer.cancel)
            _investigate(run, origin, request, began + request.budget, stop, say)
        run = journal.read_run(path)
    with suppress(OSError):
        usage.evict(before=began - 1)
    return run, signals[0] if signals else None


def _claim(path: Path, held: ExitStack) -> Path:
    """Lock the run directory, and check that findings can be written there."""
    if not take(path, held):
        raise UsageError(f"another run or triage is writing to {path}. Wait for it to finish.")
    if not os.access(path, os.W_OK):
        raise UsageError(
            f"cannot save findings in {path}, which is read-only. Triage a copy of it."
        )
    check_way_for_triage(path)
    return path


def _record(result: Triage, folder: RunFolder) -> None:
    """Add the findings to the journal and to the page."""
    journal.append(folder, Triaged(triage=result))
    check_way_for_triage(folder.path)  # A file may have been put there since triage began.
    write_findings(journal.read_run(folder.path), folder.path / PAGE)


def _investigate(
    run: Run,
    origin: Origin | None,
    request: Request,
    deadline: float,
    stop: threading.Event,
    say: Callable[[str], None],
) -> None:
    """Run the steps of triage. However they end, record what is known by then."""
    setting, host = setting_of(run, origin, request), Host(offline=request.offline)
    folder = RunFolder(Path(run.folder), Mask(variables(setting.matrix)))
    jobs = job_count(request.jobs, Limits())
    facts = facts_of(run, found := faults(run), setting.files)
    steps = Steps(
        failures=leads_of(facts, found),
        good=commits.given(request.good, setting),
        past=commits.past_runs(run, setting.history),
        compilers=versions.listed(request.compilers, host),
        reduce_by=deadline if request.reduce else None,
    )

    def tell(line: str) -> None:
        say(folder.mask.text(line))

    complete = False
    try:
        with suppress(Stopped), ExitStack() as held:
            waiting = "waiting for another triage of this project"
            lock = locks.beside(setting.work / TRIAGE_WORK)
            held.enter_context(locks.hold(lock, stop, on_wait=lambda: tell(waiting)))
            rig = Rig(setting, host, jobs, tell, stop, held)
            cache = Notebook(folder.path / TRIAGE / NOTEBOOK, setting.circumstances, tell)
            runner = Lab(rig, cache)
            steps.run(Inquiry(**vars(facts), setting=setting, runner=runner, host=host, say=tell))
            complete = True
    finally:
        _record(Triage(complete=complete, findings=findings_of(facts, steps.failures)), folder)
