import os
import random
import signal
import subprocess

import pytest

from harness.model.results import CaseAttempt, Verdict
from harness.system.process import CommandResult
from harness.testing.batching.case_queue import BatchLimits, CaseQueue
from harness.testing.batching.timing import CaseCostModel, RemainingTestWork
from harness.testing.batching.timing_cache import BinaryTimings, cached_timings
from harness.testing.process import launch, trace
from scripted import Prebuilt, by_case, many

ACTIONS = ["", "", "", "", "", "print text", "fail", "skip", "segv", "abort", "exit 0", "_exit 1"]
HANG = "wait"


def alone(binary, case, scripts):
    """The verdict that one process for this case earns, without the harness."""
    command, env = [binary, f"--gtest_filter={case}"], {**os.environ, "SCRIPTS": str(scripts)}
    try:
        output = subprocess.run(command, env=env, capture_output=True, timeout=2).stdout.decode()
    except subprocess.TimeoutExpired:
        return "timed-out"
    words = {"[       OK ]": "passed", "[  FAILED  ]": "failed", "[  SKIPPED ]": "skipped"}
    return next((verdict for word, verdict in words.items() if word in output), "crashed")


@pytest.mark.parametrize("seed", range(4))
def test_batches_give_the_verdicts_of_one_process_per_case(tmp_path, seed):
    chance = random.Random(seed)
    count = chance.randrange(10, 60)
    cases = {f"S{n * 4 // count}.C{n}": chance.choice(ACTIONS) for n in range(count)}
    cases[chance.choice(list(cases))] = HANG
    scripted = Prebuilt(tmp_path, t="\n".join(map(" ".join, cases.items())))
    # What it remembers decides the sizes and the members of its batches.
    with cached_timings(scripted.source, "host-cxxdefault-cpu") as memories:
        times = {case: chance.expovariate(20) for case in cases if chance.random() < 0.9}
        memories["t"] = BinaryTimings(warmup=chance.choice([0, 0.01, 0.1]), cases=times)
    budget = 300 * (seed == 0)
    result = scripted.run(
        "--split", "-j", chance.randint(1, 6), "--timeout", 2, "--confirm-budget", budget
    )
    binary = tmp_path / "work/host-cxxdefault-cpu/build/t"
    assert by_case(result) == {case: alone(binary, case, scripted.scripts) for case in cases}


def test_a_remembered_list_is_only_a_guess(tmp_path):
    slow = "@main sleep 100\n"
    scripted = Prebuilt(tmp_path, t=slow + many(20, "sleep 10") + "\nOld.Case")
    scripted.run("-j", 3, "--split")
    scripted.write(t=slow + many(20, "sleep 10") + "\nNew.Case fail\nNew.DISABLED_Case")
    expected = {f"Many.Case{n}": "passed" for n in range(20)}
    assert by_case(scripted.run("-j", 3, "--split")) == {
        **expected,
        "New.Case": "failed",
        "New.DISABLED_Case": "disabled",
    }
    assert len(scripted.starts("Many.Case0")) == 2  # Once more, to confirm the failure.

    scripted.write(t=slow + many(20) + "\n@listing abort")
    assert by_case(scripted.run("-j", 3, "--split")) == {None: "passed"}


def test_a_great_many_cases_each_run_once_in_few_processes(tmp_path):
    script = "\n".join(f"S{n // 100}.C{n} {'segv' * (n == 12345)}" for n in range(24_000))
    scripted = Prebuilt(tmp_path, t=script)
    result = scripted.run("-j", 2, "--split", "--confirm-budget", 0)
    assert [case for case, verdict in by_case(result).items() if verdict != "passed"] == [
        "S123.C12345"
    ]
    assert len(result.tests) == len(scripted.starts()) == 24_000
    assert len(scripted.processes()) < 40


def test_a_projects_own_shards_are_kept(tmp_path):
    cmake = """
        foreach(index 0 1)
          add_test(NAME shard${index} COMMAND t)
          set_tests_properties(shard${index} PROPERTIES
            ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${index}")
        endforeach()
    """
    result = Prebuilt(tmp_path, cmake, register=False, t=many(6)).run("-j", 4, "--split")
    assert result.verdicts == {(f"shard{n % 2}", f"Many.Case{n}"): "passed" for n in range(6)}


def test_an_interrupted_batch_keeps_what_it_had_finished(tmp_path):
    scripted = Prebuilt(tmp_path, t="S.Done\nS.Busy touch busy wait\nS.Later")
    result = scripted.interrupt(signal.SIGINT, "busy", "-j", 1)
    assert result.code == 130
    assert by_case(result) == {"S.Done": "passed", "S.Busy": "not-run", "S.Later": "not-run"}


def batches(seconds, *, startup, width):
    """What an idle host's first processes would get."""
    memory = BinaryTimings(startup=startup, cases={f"C{n}": each for n, each in enumerate(seconds)})
    limits = BatchLimits(width=width, cores=width, names=2000)
    pool = CaseQueue(list(memory.cases), CaseCostModel(memory), RemainingTestWork(), limits)
    taken = []
    while pool and len(taken) < width:
        taken.append(pool.take())
    return [[memory.cases[case] for case in batch.cases] for batch in taken], len(pool)


def test_a_slow_start_is_paid_once_per_core():
    taken, left = batches([0.04] * 200, startup=0.3, width=16)
    assert ({len(batch) for batch in taken}, left) == ({12, 13}, 0)


def test_the_longest_cases_start_first_and_apart():
    taken, _ = batches([0.05] * 60 + [1.5] * 4, startup=0.003, width=16)
    assert taken[:4] == [[1.5]] * 4


def test_with_a_quick_start_work_is_held_back_to_even_out_the_end():
    _, left = batches([0.04] * 200, startup=0.003, width=2)
    assert left > 80


def test_processes_on_a_shared_gpu_start_in_turn_and_the_first_does_most():
    memory = BinaryTimings(warmup=0.3, cases={f"C{n}": 0.02 for n in range(400)})
    limits = BatchLimits(width=16, cores=16, names=2000, shared_gpus=1)
    pool = CaseQueue(list(memory.cases), CaseCostModel(memory), RemainingTestWork(), limits)
    assert not pool.pause()
    assert 400 / 8 < len(pool.take().cases) < 400 / 4
    assert pool.pause()


def test_on_a_shared_gpu_a_first_batch_of_one_case_is_enough_to_size_the_next():
    costs = CaseCostModel(BinaryTimings(context=0.3))
    limits = BatchLimits(width=16, cores=16, names=2000, shared_gpus=1)
    pool = CaseQueue([f"C{n}" for n in range(30)], costs, RemainingTestWork(), limits, lambda: 1)
    (case,) = (batch := pool.take()).cases
    ending = launch.TestProcessExit(outcome=CommandResult(code=0, output="", seconds=0.4))
    ended = {case: CaseAttempt(verdict=Verdict.PASSED, seconds=0.35)}
    costs.record(trace.TestProcessResults(ending=ending, ended=ended, finished=True))
    pool.vacate(id(batch))
    assert 5 < len(pool.take().cases) < 29
