"""File locks, through which runs side by side share build trees and GPUs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event

from filelock import FileLock, Timeout

from harness.model.errors import Stopped

_RETRY_SECONDS = 0.02


def try_lock(path: Path, held: ExitStack) -> bool:
    """Takes the lock if it is free, until `held` closes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(Timeout):
        held.enter_context(FileLock(path, blocking=False))
        return True
    return False


@contextmanager
def hold(
    paths: Sequence[Path], stop: Event, *, count: int = 1, on_wait: Callable[[], None] | None = None
) -> Iterator[list[Path]]:
    """Waits for any `count` of the locks. It takes all or none, so waiters cannot deadlock."""
    while True:
        with ExitStack() as held:
            taken: list[Path] = []
            for path in paths:
                if len(taken) < count and try_lock(path, held):
                    taken.append(path)
            if len(taken) == count:
                yield taken
                return
        if on_wait:
            on_wait()
            on_wait = None
        if stop.wait(_RETRY_SECONDS):
            raise Stopped
