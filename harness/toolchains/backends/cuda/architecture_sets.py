"""Asks nvcc which architectures `all`, `all-major` and `native` stand for."""

import os
import re
from collections.abc import Mapping
from functools import cache

from harness.system import process

_SET = re.compile(r"""(?<!\S)["']?--?(?:gpu-)?arch(?:itecture)?[= ;](all-major|all|native)\b""")
# nvcc hands each piece of device code to fatbinary. Releases before 11.5 have no such sets.
_IMAGE = re.compile(r"kind=(elf|ptx|nvvm),sm=(\w+)|profile=(sm|compute|lto)_(\w+)")


def architecture_set_in(command: str) -> str | None:
    """Return the set of architectures that a command of nvcc names, if it names one."""
    named: list[str] = _SET.findall(command)
    return named[-1] if named else None


def members_of(name: str, env: Mapping[str, str]) -> frozenset[str]:
    """Return the targets, such as sm90 and ptx120, that a set has for the cell's nvcc."""
    host = ("-ccbin", env["CUDAHOSTCXX"]) if "CUDAHOSTCXX" in env else ()
    command = (env["CUDACXX"], "--dryrun", *host, f"-arch={name}", "-x", "cu", "-c", os.devnull)
    return _members(command, tuple(env.items()))


@cache
def _members(command: tuple[str, ...], env: tuple[tuple[str, str], ...]) -> frozenset[str]:
    listing = process.run_process(command, env={**os.environ, **dict(env)}, keep=2**24).output
    images = (filter(None, groups) for groups in _IMAGE.findall(listing))
    return frozenset(f"{'ptx' if kind in ('ptx', 'compute') else 'sm'}{n}" for kind, n in images)
