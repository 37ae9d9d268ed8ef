"""The verdicts and the sharing of the budget, on seeded simulated times and a simulated clock."""

import math
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from harness.compare.benchmarks.program import BenchmarkProcess, UntimedBenchmark
from harness.compare.benchmarks.records import BenchmarkSettings
from harness.compare.benchmarks.rounds import BenchmarkRounds, ProgramPair, TimedBenchmark
from harness.compare.benchmarks.verdict import BenchmarkTime, PairedTimes, _rank, fewest_rounds


@dataclass
class Host:
    """A clock, and a list of the processes that have run."""

    chance: random.Random
    now: float = 0.0
    processes: list = field(default_factory=list)


@dataclass
class Simulated:
    """A program. `behave(name, is_new)` gives a time, a reading, "crash", or (duration, time)."""

    host: Host
    side: str
    behave: object
    start: float
    seconds_each: float = 0.025

    def measure(self, names, *, timeout, layout, repeat):
        self.host.processes.append((self.side, list(names)))
        seconds, readings, failure = self.start, {}, ""
        for name in names:
            did = self.behave(name, self.side == "new")
            if did == "crash":
                failure = "SIGSEGV"
                break
            lasts, did = did if type(did) is tuple else (self.seconds_each, did)
            seconds += lasts
            readings[name] = did if isinstance(did, tuple) else BenchmarkTime(did)
        self.host.now += min(seconds, timeout)
        if seconds > timeout:
            return BenchmarkProcess(timeout, failure="no result", timed_out=True)
        return BenchmarkProcess(seconds, {} if failure else readings, failure)


def compare(host, behave, names=("one",), *, budget=60, start=0.002, **settings):
    programs = tuple(Simulated(host, side, behave, start) for side in ("old", "new"))
    pair = ProgramPair("binary", programs, timeout=600)
    benchmarks = [TimedBenchmark(pair, name) for name in names]
    settings = BenchmarkSettings(budget=budget, **settings)
    changes, errors = BenchmarkRounds(benchmarks, settings, host.chance, lambda: host.now).run()
    return {change.name: change for change in changes}, errors


@pytest.fixture
def host():
    return Host(random.Random(1))


NOISES = {
    "normal": lambda host: math.exp(host.chance.gauss(0, 0.08)),
    "heavy tail": lambda host: (
        host.chance.paretovariate(12) * (4 if host.chance.random() < 0.05 else 1)
    ),
    "two layouts": lambda host: host.chance.choice((1, 1.3)) * host.chance.uniform(1, 1.02),
    "drift": lambda host: (1.5 + math.sin(host.now * 2)) * host.chance.uniform(1, 1.02),
    "first is slower": lambda host: 1 + 0.03 * (len(host.processes) % 2),
}


def verdicts(host, noise, ratio, times, **settings):
    def behave(name, is_new):
        return 1e-6 * NOISES[noise](host) * (ratio if is_new else 1)

    return Counter(compare(host, behave, **settings)[0]["one"].verdict for _ in range(times))


@pytest.mark.parametrize("noise", NOISES)
def test_noise_is_no_change_and_hides_none(host, noise):
    assert verdicts(host, noise, 1, 20) == {"same": 20}
    assert verdicts(host, noise, 1.15, 20) == {"slower": 20}
    assert verdicts(host, noise, 1 / 1.15, 5) == {"faster": 5}


def test_the_chance_that_an_interval_ever_misses_is_within_the_risk():
    """This is exact: it follows the chance of each count of ratios below the true one."""
    risk, alive, missed = 0.01, [1.0], 0.0
    for rounds in range(1, 1001):
        alive = [(a + b) / 2 for a, b in zip([*alive, 0], [0, *alive], strict=True)]
        rank = _rank(rounds, risk)
        missed += sum(alive[:rank])
        alive[:rank] = [0] * rank
    # This is one end of the interval on one clock. Nor is the bound far too cautious.
    assert risk / 16 < missed < risk / 4


def test_a_change_at_the_threshold_stays_unclear_until_the_budget_ends(host):
    assert verdicts(host, "normal", 1.05, 20, budget=10) == {"unclear": 20}
    assert host.now == pytest.approx(200)


def test_the_threshold_decides_what_counts(host):
    assert verdicts(host, "first is slower", 1.15, 3, threshold=0.25) == {"same": 3}


def test_more_benchmarks_and_more_pairs_need_more_evidence(host):
    def rounds(count, **settings):
        changes, _ = compare(host, lambda *_: 1e-6, [*map(str, range(count))], **settings)
        return {change.rounds for change in changes.values()}

    assert rounds(1) == {fewest_rounds(0.01)} == {11}
    assert rounds(40) == rounds(4, others=10) == {fewest_rounds(0.01 / 40)} == {16}


def test_a_slowdown_in_a_third_of_the_processes_is_seldom_the_same(host):
    def behave(name, is_new):
        return 3e-6 if is_new and host.chance.random() < 1 / 3 else 1e-6

    changes = [compare(host, behave, budget=5)[0]["one"] for _ in range(20)]
    assert sum(change.verdict == "same" for change in changes) <= 1
    assert "much longer on one side" in changes[0].reason


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        # Other processes double real time, on either side.
        ([(1, 1, 1), (2, 1, 1)], [(2, 1, 1), (1, 1, 1)], "same"),
        ([(1, 1, 1), (2, 1, 1)], [(2.4, 1.2, 1), (1.2, 1.2, 1)], "slower"),
        # The new side waits: always, or now and then within each process.
        ([(1, 1, 1)], [(2, 1, 2)], "slower"),
        ([(1, 1, 1)], [(2, 1, 1)], "slower"),
        # Both mostly wait, so their CPU time is of no account.
        ([(100, 1, 100)], [(101, 2, 50)], "same"),
    ],
)
def test_cpu_time_decides_only_if_nothing_waits(old, new, verdict):
    times = PairedTimes()
    for a, b in list(zip(old, new, strict=True)) * 20:
        times.add(BenchmarkTime(*a), BenchmarkTime(*b))
    assert times.estimate(0.05, 0.01).verdict == verdict


def test_the_sides_take_turns_in_random_order(host):
    compare(host, lambda name, is_new: 1.05**is_new * host.chance.uniform(1, 2), budget=10)
    sides = [side for side, _ in host.processes]
    assert all(a != b for a, b in zip(sides[::2], sides[1::2], strict=False))
    assert 0.4 < sides[::2].count("old") / len(sides[::2]) < 0.6


def test_hundreds_of_benchmarks_are_decided_beside_some_that_would_take_the_whole_budget(host):
    def behave(name, is_new):
        if name == "endless" or (name == "hangs" and is_new):
            return (1e6, 1.0)
        if name == "long":
            return (20.0, 1.0)
        return host.chance.uniform(1, 2) * 1.05**is_new if name == "close" else 1e-6

    quick = [*map(str, range(200))]
    changes, errors = compare(
        host, behave, ["endless", "hangs", "long", "close", *quick], budget=400
    )
    assert {changes[name].verdict for name in quick} == {"same"}
    assert {changes[name].verdict for name in changes.keys() - quick} == {"unclear"}
    assert [error.split(":")[0] for error in errors] == ["hangs of binary failed in new"]
    assert host.now == pytest.approx(400)


def test_benchmarks_share_a_process_only_where_its_start_is_slow(host):
    names = [*map(str, range(60))]
    compare(host, lambda *_: 1e-6, names)
    assert {len(batch) for _, batch in host.processes} == {1}
    changes, _ = compare(host, lambda *_: 1e-6, names, start=1, budget=140)
    assert {change.verdict for change in changes.values()} == {"same"}


@pytest.mark.parametrize("fault", ["crash", (1e6, 1.0), UntimedBenchmark("wrong sum")])
def test_a_failure_in_a_shared_process_is_traced_to_its_benchmark(host, fault):
    runs = Counter()

    def behave(name, is_new):
        runs[name] += 1
        return fault if name == "7" and is_new and runs[name] > 4 else 1e-6

    changes, errors = compare(host, behave, [*map(str, range(30))], start=1, budget=900)
    assert [name for name, change in changes.items() if change.verdict != "same"] == ["7"]
    assert [error.split(":")[0] for error in errors] == ["7 of binary failed in new"]


def test_a_failure_that_never_comes_again_is_not_forgotten(host):
    def behave(name, is_new):
        return "crash" if len(host.processes) == 15 else 1e-6

    changes, errors = compare(host, behave, ["a", "b", "c"], start=1, budget=200)
    assert len(host.processes[14][1]) == 3
    assert {change.verdict for change in changes.values()} == {"unclear"}
    assert len(errors) == 1


def test_a_budget_that_is_too_short_gives_a_ratio_and_no_verdict(host):
    (change,) = compare(host, lambda name, is_new: 1 + is_new, budget=0.2)[0].values()
    assert (change.verdict, change.ratio, change.interval) == ("unclear", 2, None)
    assert "3 of the 11 rounds" in change.reason


def test_a_fault_that_spoils_the_rest_of_its_process_is_blamed_on_one_benchmark(host):
    def behave(name, is_new):
        names = host.processes[-1][1]
        is_spoilt = is_new and "7" in names[: names.index(name) + 1]
        return UntimedBenchmark("illegal access") if is_spoilt else 1e-6

    changes, errors = compare(host, behave, [*map(str, range(30))], start=1, budget=120)
    assert [name for name, change in changes.items() if change.verdict != "same"] == ["7"]
    assert errors == ["7 of binary failed in new: illegal access"]
