"""Places on GPUs, which real lock files hand out. Two allocators stand for two runs."""

from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from harness.model.results import GpuDevice
from harness.scheduler.gpus import GpuAllocator, processes_that_fit

DEVICES = [GpuDevice(name="A100", uuid=uuid, driver="580.1") for uuid in ("GPU-aaa", "GPU-bbb")]


@dataclass(eq=False)
class Claim:
    part: float
    seconds: float = 0.0

    def fraction(self, uuid):
        return self.part

    def start_up(self):
        return self.seconds


@pytest.fixture
def held(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    with ExitStack() as stack:
        yield stack


def start(run, sharing, held, count=1, devices=DEVICES):
    places = run.take(devices, count, sharing, held)
    for place in places:
        place.begin()
    return places


def uuids(places):
    return ",".join(place.uuid for place in places)


def test_a_device_has_one_holder_at_a_time(held):
    run = GpuAllocator()
    assert [uuids(start(run, 1, held)) for _ in range(3)] == ["GPU-aaa", "GPU-bbb", ""]
    assert not start(run, 4, held)
    assert not start(run, Claim(0.1), held)
    held.close()
    assert uuids(start(run, 1, held, count=2)) == "GPU-aaa,GPU-bbb"


@pytest.mark.parametrize("sharing", [2, Claim(0.5)])
def test_shared_devices_fill_evenly_and_keep_out_one_who_does_not_share(held, sharing):
    run = GpuAllocator()
    taken = [uuids(start(run, sharing, held)) for _ in range(5)]
    assert taken == ["GPU-aaa", "GPU-bbb", "GPU-aaa", "GPU-bbb", ""]
    assert not start(run, 1, held)
    assert processes_that_fit(DEVICES, 1, sharing) == 4


@pytest.mark.parametrize("sharing", [2, Claim(0.5)])
def test_a_process_knows_that_another_has_come_and_gone(held, sharing):
    run = GpuAllocator()
    (first,) = start(run, sharing, held, devices=DEVICES[:1])
    with ExitStack() as unused:
        assert run.take(DEVICES[:1], 1, sharing, unused)
    assert first.is_solitary()
    with ExitStack() as brief:
        (second,) = start(run, sharing, brief, devices=DEVICES[:1])
        assert not second.is_solitary()
    assert not first.is_solitary()


def test_slots_are_shared_with_other_runs_and_claims_are_not(held):
    ours, theirs, one = GpuAllocator(), GpuAllocator(), DEVICES[:1]
    (first,) = start(ours, 2, held, devices=one)
    assert not start(theirs, Claim(0.1), held, devices=one)
    assert start(theirs, 2, held, devices=one)
    assert not first.is_solitary()
    held.close()

    assert start(ours, Claim(0.1), held, devices=one)
    assert not any(start(theirs, each, held, devices=one) for each in (1, 2, Claim(0.1)))
    held.close()
    assert start(theirs, Claim(0.1), held, devices=one)


def test_a_claim_that_shrinks_makes_room_and_one_that_grows_takes_none_back(held):
    run, claim, one = GpuAllocator(), Claim(0.9), DEVICES[:1]
    assert start(run, claim, held, devices=one)
    assert not start(run, claim, held, devices=one)
    claim.part = 0.05
    assert start(run, claim, held, devices=one)
    claim.part = 1.0
    assert start(run, Claim(0.05), held, devices=one)
    assert not start(run, Claim(0.05), held, devices=one)


def test_nobody_joins_a_process_that_is_making_its_context(held):
    run = GpuAllocator()
    taken = [uuids(start(run, Claim(0.1, seconds=1e6), held)) for _ in range(3)]
    assert taken == ["GPU-aaa", "GPU-bbb", ""]


def test_a_request_that_gets_too_few_devices_keeps_none(held):
    run = GpuAllocator()
    start(run, 1, held)
    assert not start(run, Claim(0.1), held, count=2)
    assert uuids(start(GpuAllocator(), 1, held)) == "GPU-bbb"
