"""Holds the functions that Dask calls on a worker, and the agents that they reach."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Condition, Thread
from typing import Any

from distributed import get_worker, secede

from harness.cluster.agent import WorkerAgent, WorkerConfig, WorkerUpdate
from harness.cluster.worker_environment import give_mpi_a_slot_per_cpu, hide_nanny_variables
from harness.pipeline import as_host_error

_ABANDONED_SECONDS = 120


class AgentGoneError(Exception):
    """The worker has no agent for the run, because it was restarted or gave the run up."""


@dataclass
class _AgentRegistryEntry:
    """A worker's agent, with the time of its last call and the number of calls in progress."""

    agent: WorkerAgent
    last_call: float = field(default_factory=time.monotonic)
    calls: int = 0


class _AgentRegistry:
    """The agents on this worker, which last between Dask's calls of plain functions."""

    def __init__(self) -> None:
        self._entries: dict[str, _AgentRegistryEntry] = {}
        self._changed = Condition()
        self._original: dict[str, str] = {}
        """These variables get their values back when the last agent is closed."""

    def open(self, key: str, config: WorkerConfig) -> None:
        """Create an agent under a key."""
        worker = get_worker()
        with self._changed:
            self._original |= hide_nanny_variables() if worker.nanny else {}
            self._original |= give_mpi_a_slot_per_cpu()
            agent = WorkerAgent(config, worker.state.nthreads, Path(worker.local_directory))
            self._entries[key] = _AgentRegistryEntry(agent)
        Thread(target=self._close_if_abandoned, args=[key], daemon=True).start()

    @contextmanager
    def using(self, key: str) -> Iterator[WorkerAgent]:
        """Yield an agent, which is not closed until the block ends."""
        with self._changed:
            if not (entry := self._entries.get(key)):
                raise AgentGoneError
            entry.calls, entry.last_call = entry.calls + 1, time.monotonic()
        try:
            yield entry.agent
        finally:
            with self._changed:
                entry.calls -= 1
                self._changed.notify_all()

    def close(self, key: str) -> None:
        """Stop an agent, wait for its calls to end, and release its resources."""
        with self._changed:
            if not (entry := self._entries.pop(key, None)):
                return
            entry.agent.stop.set()
            self._changed.wait_for(lambda: not entry.calls)
            if not self._entries:
                os.environ.update(self._original)
                self._original.clear()
        entry.agent.close()

    def _close_if_abandoned(self, key: str) -> None:
        """Close an agent that gets no more calls, so that a killed run does not keep it busy."""
        while entry := self._entries.get(key):
            if time.monotonic() - entry.last_call > _ABANDONED_SECONDS:
                self.close(key)
            time.sleep(1)


_AGENTS = _AgentRegistry()


def open_agent(key: str, config: WorkerConfig) -> None:
    """Start a run's agent on this worker."""
    logging.getLogger("distributed.worker").addFilter(_is_not_a_poll)
    with as_host_error():
        _AGENTS.open(key, config)


def _is_not_a_poll(record: logging.LogRecord) -> bool:
    """Filter out Dask's log line for each call of `poll`, which comes four times a second."""
    return record.args != (poll.__name__,)


def call(key: str, method: str, *arguments: Any) -> Any:
    """Call a method of a run's agent, and return its result."""
    secede()  # The agent's slots limit its work, and a long call must not hold up a short one.
    with _AGENTS.using(key) as agent, as_host_error():
        return getattr(agent, method)(*arguments)


def poll(key: str, stop: bool) -> WorkerUpdate:
    """Return an agent's new events. With `stop`, tell the agent to stop its work first."""
    with _AGENTS.using(key) as agent:
        if stop:
            agent.stop.set()
        return agent.take_update()


def close_agent(key: str) -> None:
    """End a run's agent on this worker."""
    secede()
    _AGENTS.close(key)
