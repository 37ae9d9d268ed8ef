"""Starts one test process: on a core, on its GPUs, in its environment."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from harness.model.matrix import TestRule
from harness.model.results import Device
from harness.system import gpus, process
from harness.system.slots import Slots
from harness.testing import ctest
from harness.testing.binary import Binary
from harness.testing.discover import FRAMEWORKS

# A pattern has to see all of the output, not only the head and tail that are recorded.
_MATCHED_BYTES = 256 * 1024 * 1024
_IGNORED = tuple(prefix for framework in FRAMEWORKS for prefix in framework.ignored_variables)


def inheritable(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.startswith(_IGNORED)}


@dataclass(kw_only=True)
class Process:
    command: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    timeout: float | None
    keep: int
    scratch: Path
    stop: Event

    def __call__(self, *arguments: str, **variables: str) -> process.Outcome:
        return process.run(
            [*self.command, *arguments],
            cwd=self.cwd,
            env={**self.env, **variables},
            timeout=self.timeout,
            keep=self.keep,
            stop=self.stop,
        )


@dataclass(frozen=True, kw_only=True)
class Launcher:
    env: Mapping[str, str]
    devices: Sequence[Device] | None
    """Those that can run the cell's code. None in a cell that has no device code."""
    timeout: float
    slots: Slots
    stop: Event

    def gpus_needed(self, rule: TestRule) -> int:
        return 0 if self.devices is None else 1 if rule.gpus is None else rule.gpus

    @contextmanager
    def ready(self, binary: Binary, rule: TestRule, *, split: bool) -> Iterator[Process]:
        """Waits for what the process needs. `split` means that its siblings may run beside it."""
        with ExitStack() as held:
            env = dict(self.env)
            if self.devices is not None:
                # The GPU first: a core that is held while waiting for one would stand idle.
                turn = gpus.hold(self.devices, self.gpus_needed(rule), self.stop)
                env["CUDA_VISIBLE_DEVICES"] = held.enter_context(turn)
            held.enter_context(self.slots.hold())
            folder = tempfile.TemporaryDirectory(prefix="harness-", ignore_cleanup_errors=True)
            scratch = Path(held.enter_context(folder))
            if split:
                # Cases that were written to run one after another share temporary names.
                (scratch / "tmp").mkdir()
                env |= dict.fromkeys(("TMPDIR", "TEST_TMPDIR"), f"{scratch}/tmp/")
            matched = not split and any(map(binary.listed, ctest.OUTPUT_PROPERTIES))
            yield Process(
                command=[*(rule.launcher or ()), *binary.command],
                cwd=binary.cwd,
                env=ctest.environment(binary, env) | dict(rule.env),
                timeout=rule.timeout or binary.properties.get("TIMEOUT", self.timeout),
                keep=_MATCHED_BYTES if matched else process.KEPT_BYTES,
                scratch=scratch,
                stop=self.stop,
            )
