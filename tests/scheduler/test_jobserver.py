import asyncio
import os
import sys
import threading
from contextlib import closing

import pytest

from harness.cmake.cell_dir import build_tool_path
from harness.model.errors import RunStopped
from harness.scheduler.jobserver import Jobserver
from harness.scheduler.resources import ResourceScheduler, SchedulerRequest
from harness.system import process
from support import write

# Counts the steps that are under way, and waits a while for the pool to fill.
STEP = """
import os, sys, time
os.mkdir(own := f"busy/{sys.argv[1]}")
counts, end = [0], time.time() + 20
while time.time() < end:
    counts.append(len(os.listdir("busy")))
    if counts[-1] >= int(sys.argv[2]):
        end = min(end, time.time() + 0.4)
    time.sleep(0.02)
open(f"{sys.argv[1]}.count", "w").write(str(max(counts)))
os.rmdir(own)
"""


@pytest.fixture
def stop():
    return threading.Event()


def test_tokens_are_counted(stop):
    with closing(Jobserver(3, stop)) as jobserver:
        assert [jobserver.take(2), jobserver.idle(), jobserver.take(2), jobserver.take(1)] == [
            2,
            1,
            1,
            0,
        ]
        jobserver.give(0)
        threading.Timer(0.1, jobserver.give, [1]).start()
        with jobserver.hold():
            stop.set()
            with pytest.raises(RunStopped), jobserver.hold():
                pass
        assert jobserver.idle() == 1


@pytest.mark.parametrize("jobs", [1, 2])
def test_ninja_draws_on_the_tokens_and_gives_them_back(tmp_path, stop, jobs):
    (tmp_path / "busy").mkdir()
    write(tmp_path / "step.py", STEP)
    rule = f'rule step\n  command = "{sys.executable}" -S step.py $out {jobs}\n'
    write(tmp_path / "build.ninja", rule + "".join(f"build s{n}: step\n" for n in range(4)))
    with closing(Jobserver(jobs, stop)) as jobserver:
        with jobserver.hold():
            env = {**os.environ, "MAKEFLAGS": jobserver.makeflags}
            outcome = process.run_process([build_tool_path("ninja")], cwd=tmp_path, env=env)
        assert outcome.ok, outcome.output
        assert jobserver.idle() == jobs
    assert max(int(file.read_text()) for file in tmp_path.glob("*.count")) == jobs


def test_a_turn_waits_for_a_core_that_a_build_holds_and_for_a_serial_test(tmp_path, stop):
    async def scenario():
        assert jobserver.take(2) == 2
        serial = asyncio.ensure_future(turns.take(SchedulerRequest(serial=True), (0,)))
        plain = asyncio.gather(*(turns.take(SchedulerRequest(), (1,)) for _ in range(2)))
        assert not (await asyncio.wait([serial, plain], timeout=0.2))[0]
        jobserver.give(2)
        alone = await asyncio.wait_for(serial, 10)
        assert not (await asyncio.wait([plain], timeout=0.2))[0]
        assert alone.is_solitary()
        alone.release()
        for turn in await asyncio.wait_for(plain, 10):
            assert not turn.is_solitary()
            turn.release()

    with (
        closing(Jobserver(2, stop)) as jobserver,
        closing(ResourceScheduler(jobserver, tmp_path, stop)) as turns,
    ):
        turns.run(scenario())
