"""Makes a cell `unavailable` if `--offline` has refused it a download, and names the download."""

import re
from collections.abc import Iterable

from harness.cache.download_guard import RefusedDownload
from harness.model.results import CellStatus, first_few
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.system.files import text_if_readable

_URL = re.compile(r"\b[a-z]+://[^\s'\"<>;]+")
_HOST_AND_PORT = re.compile(r"([^/@]+):(\d+)")
_ABOUT_A_DOWNLOAD = re.compile(r"download|clon(e|ing)|unable to access|src=", re.IGNORECASE)


def unavailable_offline(run: CellRun, log: str) -> CellOutcome | None:
    """Return `unavailable` if a download was refused. `log` names the log of the step just done.

    That holds even if the project went on without the download, since it may then have left out
    code or tests that it has with a network.
    """
    if not (refused := run.download_guard.refused() if run.download_guard else []):
        return None
    directory = run.context.directory
    printed = text_if_readable(directory.path / directory.log_name(run.id, log))
    lines = filter(_ABOUT_A_DOWNLOAD.search, printed.splitlines())
    in_log = [url for line in lines for url in _URL.findall(line)]
    in_files = [url for word in run.workspace.sources.scan.addresses for url in _URL.findall(word)]
    names = dict.fromkeys(_describe(each, in_log, in_files) for each in refused)
    once = " once" if all(each.name for each in refused) else ""
    reason = f"the project downloads {first_few([*names])}. Run it{once} without --offline."
    return CellOutcome(CellStatus.UNAVAILABLE, reason, log)


def _describe(download: RefusedDownload, in_log: Iterable[str], in_files: Iterable[str]) -> str:
    """Name a download. If only its host is known, look for that among these URLs."""
    address = _without_secrets(download.address).removesuffix("/info/refs")  # Git adds that.
    if download.name:
        return f"{download.name}{address and f' from {address}'} with FetchContent"
    if not (server := _HOST_AND_PORT.fullmatch(address)):
        return address
    on_server = re.compile(rf"\w+://{re.escape(server[1])}(:{server[2]})?/")
    for urls in (in_log, in_files):
        bare = (_without_secrets(url).rstrip("/.,:)") for url in urls)
        if found := [*dict.fromkeys(filter(on_server.match, bare))]:
            return f"from {address} (probably {' or '.join(found[:3])})"
    return f"from {address}"


def _without_secrets(address: str) -> str:
    """Return the address without its login and its query, either of which may be a credential."""
    return re.split(r"[?#]", re.sub(r"://[^/]*@", "://", address))[0]
