import asyncio
from contextlib import closing
from itertools import count
from threading import Event

from harness.model.results import ResourceWait
from harness.scheduler.jobserver import Jobserver
from harness.scheduler.resources import ResourceScheduler, SchedulerRequest
from harness.scheduler.wait_clock import WaitClock, waiting, working


def test_a_cell_waits_only_while_it_asks_for_cores_and_holds_none():
    now = 10
    with (clock := WaitClock(lambda: now)).installed():
        now += 1
        with waiting():
            now += 2
            with working():
                now += 4
            with waiting():
                now += 8
        now += 16
    assert clock.collect() == (ResourceWait(start=1, seconds=2), ResourceWait(start=7, seconds=8))
    assert clock.collect() == ()


def test_many_waits_are_joined_and_keep_their_sum():
    with (clock := WaitClock(count().__next__)).installed():
        for _ in range(1001):
            with waiting():
                pass
    waits = clock.collect()
    assert (len(waits) <= 100, sum(wait.seconds for wait in waits)) == (True, 1001)


def test_the_scheduler_reports_to_the_clock_of_the_cell_that_asks(tmp_path):
    async def two_tests():
        nonlocal now
        assert jobserver.take(1)
        first, second = (
            asyncio.ensure_future(turns.take(SchedulerRequest(), (n,))) for n in range(2)
        )
        await asyncio.sleep(0)
        now += 100
        jobserver.give(1)
        for each in (first, second):
            turn = await each
            now += 1
            turn.release()

    now, stop = 0, Event()
    clock = WaitClock(lambda: now)
    with (
        closing(Jobserver(1, stop)) as jobserver,
        closing(ResourceScheduler(jobserver, tmp_path, stop)) as turns,
    ):
        with clock.installed():
            turns.run(two_tests())
        turns.run(two_tests())
        assert jobserver.idle() == 1
    assert clock.collect() == (ResourceWait(start=0, seconds=100),)
