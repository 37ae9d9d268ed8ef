"""Reads the value of `--cluster`: an address, the word `slurm`, or a cluster file."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.matrix import TomlNode, local_path, read_document, read_seconds
from harness.model.errors import UsageError

LOOPBACK = "127.0.0.1"

_ADDRESS = re.compile(r"(\w+://)?(\[[\w:.]+\]|[\w.-]+):\d{1,5}/?")
_TLS = ("ca_file", "cert", "key")
_POOLS = ("cpu", "gpu")
_TEXTS = (
    *("memory", "queue", "account", "walltime", "job_mem", "job_name"),
    *("python", "shebang", "local_directory", "log_directory"),
)
_LISTS = ("job_extra_directives", "job_directives_skip", "job_script_prologue", "worker_extra_args")
_COUNTS = ("jobs", "cores", "job_cpu")
_JOB_KEYS = (*_TEXTS, *_LISTS, *_COUNTS)


@dataclass(frozen=True, kw_only=True)
class SlurmSettings:
    """The `[slurm]` table of a cluster file: the jobs to submit, and the network to use."""

    pools: Mapping[str, Mapping[str, Any]] = field(default_factory=lambda: {"cpu": {}})
    """Each pool has a number of `jobs`, and the arguments for dask-jobqueue's SLURMJob."""
    host: str | None = None
    interface: str | None = None


@dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    """The settings that say how to reach or start a cluster, and what to send to its workers."""

    scheduler: str | None = None
    slurm: SlurmSettings | None = None
    tls: Mapping[str, str] = field(default_factory=dict)
    wait: float = 600
    """A cell waits this many seconds while no worker could take it."""
    leave: tuple[str, ...] = ()
    add: tuple[Path, ...] = ()
    """These files and directories among the sources are sent even if git ignores them."""


_QUEUEING_SECONDS = 6 * 3600


def read_cluster_settings(text: str) -> ClusterSettings:
    """Return the settings that the value of `--cluster` stands for."""
    if text == "slurm":
        return ClusterSettings(slurm=SlurmSettings(), wait=_QUEUEING_SECONDS)
    if Path(text).is_file():
        return _from_file(read_document(Path(text)), Path(text).absolute().parent)
    if not _ADDRESS.fullmatch(text):
        raise UsageError(
            f"--cluster: '{text}' is neither an address nor a file. "
            "Give a scheduler as tcp://HOST:PORT, the word slurm, or a cluster file."
        )
    return ClusterSettings(scheduler=text)


def _from_file(document: TomlNode, base: Path) -> ClusterSettings:
    document.allow(("scheduler", "slurm", "tls", "wait", "leave", "add"))
    if bool(document["scheduler"]) == bool(slurm := document["slurm"]):
        document.fail('give either scheduler = "tcp://HOST:PORT" or a [slurm] table.')
    tls = document["tls"].allow(_TLS, required=_TLS[:2] if document["tls"] else ())
    default_wait = _QUEUEING_SECONDS if slurm else ClusterSettings.wait
    return ClusterSettings(
        scheduler=document["scheduler"].optional(_address),
        slurm=_slurm(slurm) if slurm else None,
        tls={name: _existing_file(node, base) for name, node in tls.entries().items()},
        wait=document["wait"].optional(read_seconds) or default_wait,
        leave=document["leave"].texts(),
        add=tuple(_path_to_add(document["add"], text, base) for text in document["add"].texts()),
    )


def _path_to_add(node: TomlNode, text: str, base: Path) -> Path:
    if not (path := Path(os.path.normpath(base / local_path(text)))).exists():
        node.fail(f"there is nothing at {path}. Correct the path.")
    return path


def _slurm(node: TomlNode) -> SlurmSettings:
    node.allow(("host", "interface", *_POOLS, *_JOB_KEYS))
    if node["host"] and node["interface"]:
        node.fail("host and interface both choose the network. Keep only one of them.")
    pools = [name for name in _POOLS if node[name]] or ["cpu"]
    return SlurmSettings(
        pools={name: _job_keys(node) | _job_keys(node[name].allow(_JOB_KEYS)) for name in pools},
        host=node["host"].optional(str),
        interface=node["interface"].optional(str),
    )


def _job_keys(node: TomlNode) -> dict[str, Any]:
    given: dict[str, Any] = {name: node[name].text() for name in _TEXTS if node[name]}
    given |= {name: list(node[name].texts()) for name in _LISTS if node[name]}
    return given | {name: node[name].read(_count) for name in _COUNTS if node[name]}


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ValueError(f"'{text}' is not a count. Give a whole number, 1 or more.")
    return int(text)


def _address(text: str) -> str:
    if not _ADDRESS.fullmatch(text):
        raise ValueError(f"'{text}' is not an address. Write tcp://HOST:PORT or tls://HOST:PORT.")
    return text


def _existing_file(node: TomlNode, base: Path) -> str:
    if not (path := base / local_path(node.text())).is_file():
        node.fail(f"there is no file at {path}. Correct the path.")
    return str(path)
