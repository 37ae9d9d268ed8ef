"""Keeps the programs of a configure or a build from downloading, and records their attempts.

It works through the environment alone, so it holds for any CMake, in nested builds and in scripts.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.cache import layout
from harness.system import git
from harness.system.refusing_proxy import RefusingProxy
from harness.system.tempdirs import scratch_dir

_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "ftps_proxy", "all_proxy")
# These take precedence over the proxies in the settings files of pip and npm.
_TOOLS_PROXIES = ("PIP_PROXY", "NPM_CONFIG_PROXY", "NPM_CONFIG_HTTPS_PROXY")
_GIT_TRANSPORT = """#!/bin/sh
echo "git $*" >> "$HARNESS_REFUSED"
echo "--offline forbids git to connect." >&2
exit 1
"""
_FETCH = re.compile(r"fetch (?P<name>\S+) (?P<address>.*)")
_OVER_SSH = re.compile(r"git .*?(?P<host>\S+) git-[\w-]+ '?(?P<path>[^']*)")


class RefusedDownload(NamedTuple):
    """A download that was refused."""

    address: str
    """This is a URL or a repository, or only `host:port` if no more could be seen."""
    name: str = ""
    """This names the content, if FetchContent asked for it and the cache could have had it."""


@dataclass(frozen=True)
class DownloadGuard:
    """The variables that refuse the downloads of one cell, and the record of those downloads."""

    variables: Mapping[str, str]
    _proxy: RefusingProxy
    _record: Path

    def refused(self) -> list[RefusedDownload]:
        """Return each download that has been refused so far, once."""
        lines = self._record.read_text("utf-8", "replace").splitlines()
        return [*dict.fromkeys([*map(_parse, lines), *map(RefusedDownload, self._proxy.requests)])]


@contextmanager
def guard_against_downloads(source: Path, env: Mapping[str, str]) -> Iterator[DownloadGuard]:
    """Yield a guard for the project in `source`, whose programs would otherwise get `env`."""
    # Programs can be run from the cache, which may not be true of the temporary directory.
    with scratch_dir(layout.CacheArea.PROGRAMS.path) as scratch, closing(RefusingProxy()) as proxy:
        (record := scratch / "refused").touch()
        variables = _proxy_variables(proxy.url, scratch)
        variables |= _git_variables(proxy.url, scratch, source, env)
        variables |= {"HARNESS_OFFLINE": "1", "HARNESS_REFUSED": record.as_posix()}
        yield DownloadGuard(variables, proxy, record)


def _proxy_variables(proxy: str, scratch: Path) -> dict[str, str]:
    """Return the variables that send every request of CMake, curl, wget or Python to the proxy."""
    lower = dict.fromkeys(_PROXIES, proxy) | {"no_proxy": ""}
    variables = {name.upper(): value for name, value in lower.items()}
    variables |= {} if sys.platform == "win32" else lower
    # The user's own settings files could name another proxy.
    (scratch / ".curlrc").touch()
    for_wget = "".join(f"{scheme}_proxy = {proxy}\n" for scheme in ("http", "https", "ftp"))
    (wgetrc := scratch / "wgetrc").write_text(f"{for_wget}use_proxy = on\ntries = 1\n")
    files = {"CURL_HOME": str(scratch), "WGETRC": str(wgetrc)}
    return variables | files | dict.fromkeys(_TOOLS_PROXIES, proxy)


def _git_variables(
    proxy: str, scratch: Path, source: Path, env: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables that refuse git's own protocol and SSH, and overrule its proxies."""
    (transport := scratch / "git-transport").write_text(_GIT_TRANSPORT, newline="\n")
    transport.chmod(0o755)
    variables = {
        "GIT_PROXY_COMMAND": transport.as_posix(),
        "GIT_SSH_COMMAND": shlex.quote(transport.as_posix()),
        "GIT_SSH_VARIANT": "ssh",
    }
    listed = git.ask(source, "config", "--name-only", "--get-regexp", r"^(http|remote)\..*proxy$")
    keys = {"http.proxy", *re.findall(r"(?m)^(?:http|remote)\..*proxy$", listed.output)}
    given = {**os.environ, **env}.get("GIT_CONFIG_COUNT", "")
    first = int(given) if given.isdecimal() else 0
    for number, key in enumerate(sorted(keys), first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": proxy}
    return variables | {"GIT_CONFIG_COUNT": str(first + len(keys))}


def _parse(line: str) -> RefusedDownload:
    """Read a line that the script for shared downloads, or git's transport, has recorded."""
    if found := _FETCH.match(line):
        return RefusedDownload(found["address"], found["name"])
    if found := _OVER_SSH.match(line):
        return RefusedDownload(f"{found['host']}:{found['path']}")
    return RefusedDownload(":".join(line.split()[1:][-2:]))  # These are the host and the port.
