import os
import signal
from concurrent.futures import ThreadPoolExecutor

from harness.system import process
from harness.system.strays import Mark
from support import is_gone


def daemon(mark):
    script = "env -i setsid sleep 600 > /dev/null 2>&1 & echo $!"
    return int(process.run(["sh", "-c", script], mark=mark, linger=True).output)


def test_a_sweep_ends_the_daemons_with_its_mark_and_no_others():
    ours, theirs = Mark(), Mark()
    marks = [ours, theirs, None] * 20
    with ThreadPoolExecutor(8) as threads:
        pids = list(threads.map(daemon, marks))
    try:
        ours.sweep()
        assert [is_gone(pid) for pid in pids] == [mark is ours for mark in marks]
    finally:
        for pid in pids:
            if not is_gone(pid):
                os.kill(pid, signal.SIGKILL)
