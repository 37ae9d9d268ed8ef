"""The rules that turn readings of a GPU into the number of processes that share it."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.model.gpu_reading import GpuReading
from harness.model.results import CaseAttempt, Verdict
from harness.testing.batching.timing_cache import BinaryTimings
from harness.testing.binary import Binary
from harness.testing.gpus.benchmarks import is_benchmark, names_benchmark
from harness.testing.gpus.demand import GpuDemand, MeasuredGpuNeeds
from harness.testing.gpus.meter import GpuMeter


class Gpu:
    """A GPU of 10,000 MiB, and a clock that moves only with its readings."""

    def __init__(self, foreign=0):
        self.time, self.foreign = 0.0, foreign
        self.meter, self.measured = GpuMeter(lambda: self.time), MeasuredGpuNeeds()
        self.read(0)

    def read(self, held, busy=0.0, after=0.25):
        self.time += after
        used = self.foreign + held
        self.meter.record(GpuReading("GPU", used, 10_000 - used, busy))

    def demand(self, binary="t", timings=None):
        return GpuDemand(binary, timings or BinaryTimings(), self.meter, self.measured)

    def run(self, demand, held, busy=0.0, verdict=Verdict.PASSED, was_shared=False):
        with self.meter.measuring(demand.binary, ["GPU"]) as use:
            self.read(held, busy)
        self.read(0)
        demand.record(use, [CaseAttempt(verdict=verdict)], was_shared=was_shared)
        return use


def fit(demand):
    return int(1 / demand.fraction("GPU"))


@pytest.mark.parametrize(
    ("held", "busy", "foreign", "expected"),
    [(400, 0, 0, 16), (6000, 0, 0, 1), (400, 0, 7000, 5), (400, 0.25, 0, 4), (400, 1, 0, 2)],
)
def test_memory_and_busy_time_decide_how_many_fit(held, busy, foreign, expected):
    gpu = Gpu(foreign)
    demand = gpu.demand()
    assert fit(demand) == 1
    gpu.run(demand, held, busy)
    assert fit(demand) == fit(gpu.demand("another")) == expected
    assert fit(Gpu(foreign).demand(timings=demand.timings)) == expected


@pytest.mark.parametrize(("held", "expected"), [(400, [1, 2, 4, 8, 16]), (6000, [1] * 5)])
def test_a_long_first_process_is_joined_by_degrees_if_it_leaves_room(held, expected):
    gpu, fitting = Gpu(), []
    with gpu.meter.measuring("t", ["GPU"]):
        for _ in expected:
            gpu.read(held, after=1)
            fitting.append(fit(gpu.demand()))
    assert fitting == expected


def test_the_number_follows_the_latest_processes_down_and_up():
    gpu, fitting = Gpu(), []
    demand = gpu.demand()
    for held in (400, 400, 6000, 6000, 400, 6000, 400, 400):
        gpu.run(demand, held)
        fitting.append(fit(demand))
    assert fitting == [16, 16, 16, 1, 16, 1, 1, 16]


@pytest.mark.parametrize(
    ("verdict", "was_shared", "expected"),
    [(Verdict.FAILED, True, 1), (Verdict.FAILED, False, 16), (Verdict.SKIPPED, True, 16)],
)
def test_a_failure_on_a_shared_gpu_narrows_though_no_reading_shows_why(
    verdict, was_shared, expected
):
    gpu = Gpu()
    gpu.run(demand := gpu.demand(), 400, verdict=verdict, was_shared=was_shared)
    assert fit(demand) == expected


def test_a_rise_belongs_to_the_processes_that_were_there_for_it():
    gpu = Gpu()
    with ExitStack() as held:
        uses = []
        for total in (300, 600, 6600):
            uses.append(held.enter_context(gpu.meter.measuring("t", ["GPU"])))
            gpu.read(total)
    assert [use.memory for use in uses] == [2200, 3150, 6000]


def test_a_context_is_timed_and_a_process_without_one_holds_up_nobody():
    gpu = Gpu()
    host_only, on_device = gpu.demand("host"), gpu.demand("device")
    assert gpu.run(host_only, 0).context_seconds == host_only.start_up() == 0
    assert gpu.run(on_device, 400).context_seconds == 0.25
    assert on_device.start_up() > 0


def test_a_gpu_whose_readings_have_stopped_is_not_shared():
    gpu = Gpu()
    gpu.run(demand := gpu.demand(), 400)
    gpu.time += 60
    assert fit(demand) == 1


def test_benchmarks_are_known_by_name_or_by_library(tmp_path):
    names = "bench_gemm microbench GemmBenchmarks.Large PERF_copy copy-performance"
    assert all(map(names_benchmark, names.split()))
    assert not any(
        map(names_benchmark, ["PerfectHash.Find", "superfast", "test_perform", "PERFECT"])
    )
    program = tmp_path / "gemm"
    binary = Binary(name="gemm", command=(str(program),), cwd=Path())
    program.write_bytes(b"_ZN7testing8internal")
    assert not is_benchmark(binary)
    program.write_bytes(b"_ZN9benchmark8internal")
    assert is_benchmark(binary)
