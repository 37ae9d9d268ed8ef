"""Toolchains from conda-forge, each in a prefix of its own in the cache."""

import json
import os
import platform
import re
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from harness.model.errors import HostError
from harness.system import locks, process, usage
from harness.system.files import cache_folder, digest, folder_name, replacing

SUBDIR = {"x86_64": "linux-64"}.get(platform.machine(), f"linux-{platform.machine()}")
_OFFER_SECONDS = 24 * 3600


@dataclass(frozen=True, kw_only=True)
class Bundle:
    """Packages that are installed together. The first is the one that gives the version."""

    name: str
    specs: tuple[str, ...]
    optional: bool = False
    finish: Callable[[Path], None] | None = field(default=None, compare=False)
    """What is left to do in the prefix before the install counts."""

    @property
    def prefix(self) -> Path:
        return (
            cache_folder() / "toolchains" / folder_name(self.name, [self.specs, bool(self.finish)])
        )

    @property
    def marker(self) -> Path:
        return self.prefix / ".complete"

    @property
    def installed(self) -> bool:
        return self.marker.exists()


def offered_version(bundle: Bundle) -> str | None:
    """The version that an install would give, or None if the channel has none for this host.

    The answer is kept for a day, so that planning seldom waits for the network.
    """
    memo = cache_folder() / "offers" / digest([_channel(), bundle.specs])
    with suppress(OSError, ValueError):
        if time.time() - memo.stat().st_mtime < _OFFER_SECONDS:
            return str(json.loads(memo.read_bytes())) or None
    answer = _call(
        bundle, {"package": re.split(r"[=<>!~\[ ]", bundle.specs[0])[0].lower()}, timeout=300
    )
    if "version" not in answer and "unsolvable" not in answer:
        raise HostError(_failure(f"look up {bundle.name}", answer["error"]))
    with replacing(memo) as draft:
        draft.write_text(json.dumps(answer.get("version", "")))
    return answer.get("version")


def install(bundle: Bundle, progress: Callable[[str], None], stop: Event) -> None:
    filled = bundle.prefix / ".filled" if bundle.finish else bundle.marker
    places = {"prefix": str(bundle.prefix), "marker": str(filled)}
    with ExitStack() as held:
        usage.use(_downloads(), held, stop, changing=True)
        answer = _call(bundle, places, progress=progress, stop=stop)
    with locks.hold(locks.beside(bundle.prefix), stop):
        if not filled.exists():
            cause = answer.get("unsolvable") or answer["error"]
            raise HostError(_failure(f"install {bundle.name}", cause))
        if bundle.finish and not bundle.installed:
            filled.unlink()  # If this is cut short, the next install begins again.
            bundle.finish(bundle.prefix)
            filled.touch()
            bundle.marker.touch()


def _downloads() -> Path:
    return cache_folder() / "downloads" / "packages"


def _channel() -> str:
    return os.getenv("HARNESS_CHANNEL") or "conda-forge"


def _failure(action: str, cause: str) -> str:
    return (
        f"could not {action} from {_channel()}: {cause.rstrip('.')}. Check the network and the "
        "cache folder, or use --offline to build only with what is here."
    )


def _call(
    bundle: Bundle,
    request: dict[str, str],
    *,
    progress: Callable[[str], None] | None = None,
    stop: Event | None = None,
    timeout: float | None = None,
) -> dict[str, str]:
    """The installer's last line for each keyword. There is always an `error`."""
    answer: dict[str, str] = {}

    def hear(line: str) -> None:
        keyword, _, text = line.partition(" ")
        answer[keyword] = text
        if progress and keyword == "progress":
            progress(text)

    common = {"channel": _channel(), "downloads": str(_downloads().parent)}
    argument = json.dumps({**common, **request, "specs": bundle.specs})
    # -P keeps the script's folder, with its modules of common names, off the import path.
    command = [sys.executable, "-P", str(Path(__file__).with_name("installer.py")), argument]
    outcome = process.run(command, on_line=hear, stop=stop, timeout=timeout)
    last_words = outcome.output.strip().rpartition("\n")[2]
    return {"error": f"the installer ended with {outcome.ending}: {last_words}", **answer}
