"""What Dask calls on a worker: the agents there, and their lifetimes."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Condition, Thread
from typing import Any

import dask
from distributed import get_worker, secede

from harness.cluster.agent import WorkerAgent, WorkerConfig, WorkerUpdate
from harness.model.errors import HostError

_FORGOTTEN_SECONDS = 120
_NANNYS_SEED = 6640


class AgentGoneError(Exception):
    """The worker has no such agent: it has been restarted, or it gave the run up."""


@dataclass
class _Post:
    agent: WorkerAgent
    heard: float = field(default_factory=time.monotonic)
    calls: int = 0


class _Posts:
    """Dask calls plain functions, so what lasts between two calls has to be found from here."""

    def __init__(self) -> None:
        self._posts: dict[str, _Post] = {}
        self._changed = Condition()
        self._hidden: dict[str, str] = {}

    def open(self, key: str, order: WorkerConfig) -> None:
        worker = get_worker()
        with self._changed:
            self._hidden |= _hide_nannys_variables() if worker.nanny else {}
            agent = WorkerAgent(order, worker.state.nthreads, Path(worker.local_directory))
            self._posts[key] = _Post(agent)
        Thread(target=self._watch, args=[key], daemon=True).start()

    @contextmanager
    def using(self, key: str) -> Iterator[WorkerAgent]:
        with self._changed:
            if not (post := self._posts.get(key)):
                raise AgentGoneError
            post.calls, post.heard = post.calls + 1, time.monotonic()
        try:
            yield post.agent
        finally:
            with self._changed:
                post.calls -= 1
                self._changed.notify_all()

    def close(self, key: str) -> None:
        with self._changed:
            if not (post := self._posts.pop(key, None)):
                return
            post.agent.stop.set()
            self._changed.wait_for(lambda: not post.calls)
            if not self._posts:
                os.environ.update(self._hidden)
                self._hidden.clear()
        post.agent.close()

    def _watch(self, key: str) -> None:
        """A run that was killed must not keep the worker busy."""
        while post := self._posts.get(key):
            if time.monotonic() - post.heard > _FORGOTTEN_SECONDS:
                self.close(key)
            time.sleep(1)


def _hide_nannys_variables() -> dict[str, str]:
    """They are meant for NumPy in the worker, and would leave every OpenMP test one thread."""
    given = dask.config.get("distributed.nanny.pre-spawn-environ", {})
    given = {**given, "PYTHONHASHSEED": _NANNYS_SEED}
    return {name: os.environ.pop(name) for name, v in given.items() if os.getenv(name) == str(v)}


_POSTS = _Posts()


def open_agent(key: str, order: WorkerConfig) -> None:
    logging.getLogger("distributed.worker").addFilter(_is_no_poll)
    with _as_host_error():
        _POSTS.open(key, order)


def _is_no_poll(record: logging.LogRecord) -> bool:
    """Dask would log each call of `news`, four times a second."""
    return record.args != (news.__name__,)


def call(key: str, method: str, *arguments: Any) -> Any:
    secede()  # The agent's slots limit its work, and a long call must not hold up a short one.
    with _POSTS.using(key) as agent, _as_host_error():
        return getattr(agent, method)(*arguments)


def news(key: str, stop: bool) -> WorkerUpdate:
    with _POSTS.using(key) as agent:
        if stop:
            agent.stop.set()
        return agent.news()


def close_agent(key: str) -> None:
    secede()
    _POSTS.close(key)


@contextmanager
def _as_host_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HostError.from_os(error) from None
