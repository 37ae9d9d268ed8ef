"""A cell's way from its first stage to its status, whichever stages those are."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from harness.engine.cell_tests import run_tests
from harness.engine.context import Bench
from harness.engine.kit import Kit
from harness.engine.unbuilt import tests_without_program
from harness.model import events
from harness.model.errors import HostError, Stopped
from harness.model.results import BROKEN, RED, Status
from harness.record.case_results import Progress
from harness.system import room
from harness.system.files import cache_folder
from harness.system.interrupts import as_completed
from harness.system.verbose import logging_for_cell
from harness.system.waiting import WaitClock


class Ended(Exception):
    """The cell goes no further. `stage` is the one whose log holds the reason."""

    def __init__(self, status: Status, reason: str | None, stage: str | None = None) -> None:
        self.status, self.reason, self.stage = status, reason, stage


class Course(ABC):
    def __init__(self, cell: str, bench: Bench) -> None:
        self.id = cell
        self._bench = bench
        self._notes: set[str] = set()
        self._clock = WaitClock()
        self._has_begun = False
        self._so_far: Mapping[str, Progress] = {}
        """By binary, in a resumed run."""

    def run(self) -> None:
        """Emits the cell's end, unless the run stops first. No fault of one cell leaves here."""
        bench = self._bench
        try:
            end = self._end()
        except Stopped:
            return
        except (HostError, OSError) as error:
            message = str(HostError.from_os(error) if isinstance(error, OSError) else error)
            bench.emit(events.HostFailed(message=message))
            end = Ended(Status.INTERRUPTED, message)
        log = bench.folder.log_name(self.id, end.stage) if end.stage else None
        bench.emit(events.CellFinished(cell=self.id, status=end.status, reason=end.reason, log=log))
        if end.status in RED:
            bench.on_red()

    def _end(self) -> Ended:
        with room.blamed_for_errors(*filter(None, [self._bench.options.work])):
            try:
                with logging_for_cell(self.id), self._clock.installed(), ExitStack() as held:
                    held.callback(self._tell_waits)
                    end = self._stages(held)
            except Ended as early:
                end = early
        if end.status in BROKEN:
            self._rule_out_the_host(end)
        return end

    def _rule_out_the_host(self, end: Ended) -> None:
        bench = self._bench
        if bench.stop.is_set() and not bench.failed_fast.is_set():
            raise Stopped  # The signal may have reached its compilers too.
        said = end.reason or ""
        with suppress(OSError):
            log = bench.folder.path / bench.folder.log_name(self.id, end.stage or "")
            said += log.read_text("utf-8", "replace")
        room.check(filter(None, [bench.options.work, cache_folder()]), said)

    @abstractmethod
    def _stages(self, held: ExitStack) -> Ended: ...

    def _test(self, kit: Kit, *, wanted: bool = True) -> Ended:
        end = Ended(Status.BUILT, "tests were not asked for")
        if wanted and not (kit.error and self._bench.options.policy.fail_fast):
            self._begin("test")
            end = Ended(*run_tests(self._bench, kit, self._note, self._so_far))
            if kit.error:
                never_ran = tests_without_program(kit, self._bench.stop)
                self._bench.emit(events.BuildFellShort(cell=self.id, never_ran=never_ran))
        return Ended(Status.BUILD_FAILED, kit.error, "build") if kit.error else end

    def _begin(self, stage: str) -> None:
        self._tell_waits()
        self._has_begun = True
        self._bench.emit(events.StageStarted(cell=self.id, stage=stage))

    def _tell_waits(self) -> None:
        """Record the waits of the stage that ends. A cell's time starts with its first stage."""
        if (waits := self._clock.collect()) and self._has_begun:
            self._bench.emit(events.Waited(cell=self.id, waits=waits))

    def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self._bench.emit(events.Noted(cell=self.id, text=text))


def side_by_side(courses: Iterable[Course], bench: Bench, on_end: Callable[[str], None]) -> None:
    # More cells than cores are under way, since some wait for a download or a GPU.
    with ThreadPoolExecutor(2 * bench.slots.jobs) as pool:
        try:
            futures = {pool.submit(course.run): course.id for course in courses}
            for future in as_completed(futures):
                future.result()
                on_end(futures[future])
        finally:
            bench.stop.set()  # If a cell raises, the pool must not wait for the others.
