import sys
import threading

import pytest

from harness.model.errors import Stopped
from harness.system import process
from support import is_gone, wait_for


def test_long_output_keeps_its_head_and_tail():
    code = "print('first'); print('x' * 5_000_000); print('last')"
    outcome = process.run([sys.executable, "-c", code], keep=100)
    assert outcome.ok
    assert outcome.output.startswith("first\n")
    assert outcome.output.endswith("last\n")
    assert "[4999912 bytes cut]" in outcome.output


def test_lines_arrive_whole_and_bad_bytes_do_no_harm():
    lines = []
    process.run(["sh", "-c", r"printf 'a'; sleep 0.1; printf 'b\n\377\nend'"], on_line=lines.append)
    assert lines == ["ab", "\ufffd", "end"]


def test_a_child_that_holds_the_pipe_is_ended_and_not_waited_for():
    outcome = process.run(["sh", "-c", "sleep 600 & echo $!"], timeout=300)
    assert outcome.ok
    wait_for(lambda: is_gone(int(outcome.output)), 10)


def test_a_time_out_ends_descendants_that_left_the_group_and_ignore_sigterm():
    outcome = process.run(["sh", "-c", "trap '' TERM; setsid sleep 600 & echo $!; wait"], timeout=1)
    assert outcome.timed_out
    wait_for(lambda: is_gone(int(outcome.output)), 10)


def test_stop_ends_the_process():
    stop, pids = threading.Event(), []

    def heard(line):
        pids.append(int(line))
        stop.set()

    with pytest.raises(Stopped):
        process.run(["sh", "-c", "echo $$; sleep 600"], stop=stop, on_line=heard)
    assert is_gone(pids[0])


def test_a_missing_program_is_an_outcome():
    outcome = process.run(["/no/such/program"])
    assert not outcome.ok
    assert "/no/such/program" in outcome.ending
