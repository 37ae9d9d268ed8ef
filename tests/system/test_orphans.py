import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness.system import process
from harness.system.orphans import ProcessTag
from support import WINDOWS, is_gone, needs_posix, python, wait_for

# Only Linux and Windows can find one that has both left its group and cleared its environment.
HIDING = {
    "linux": "start_new_session=True, env={}",
    "win32": "creationflags=0x208, env={'SYSTEMROOT': os.environ['SYSTEMROOT']}",
}.get(sys.platform, "start_new_session=True")


def daemon(mark, hiding=HIDING):
    sleeper = python("time.sleep(600)") if WINDOWS or "env" not in hiding else ["/bin/sleep", "600"]
    quiet = "stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL"
    code = f"print(subprocess.Popen(sys.argv[1:], {quiet}, {hiding}).pid)"
    return int(process.run_process(python(code, *sleeper), mark=mark, keep_children=True).output)


@pytest.fixture
def pids():
    started = []
    yield started
    for pid in started:
        if not is_gone(pid):
            psutil.Process(pid).kill()


def test_a_sweep_ends_the_daemons_with_its_mark_and_no_others(pids):
    ours, theirs = ProcessTag(), ProcessTag()
    marks = [ours, theirs, None] * (20 if sys.platform == "linux" else 4)
    with ThreadPoolExecutor(8) as threads:
        pids += threads.map(daemon, marks)
    assert not any(map(is_gone, pids))
    ours.kill_all()
    wait_for(lambda: [is_gone(pid) for pid in pids] == [mark is ours for mark in marks], 10)


@needs_posix("process groups")
def test_as_on_macos_one_whose_environment_cannot_be_read_is_known_by_its_group(monkeypatch, pids):
    monkeypatch.setattr("harness.system.posix.orphans._LIMIT", None)
    ours = ProcessTag()
    pids += [daemon(ours, "env={}"), daemon(ProcessTag(), "env={}")]
    ours.kill_all()
    wait_for(lambda: is_gone(pids[0]), 10)
    assert not is_gone(pids[1])
