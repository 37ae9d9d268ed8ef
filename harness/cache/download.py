"""Downloads one file, and retries if an HTTP server or the connection to it fails for a moment.

This module is slow to import and most runs download nothing, so import it only where it is used.
"""

import hashlib
from base64 import b64encode
from collections.abc import Iterable
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import IO
from urllib.parse import unquote_to_bytes, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass, urlopen

from urllib3 import BaseHTTPResponse, PoolManager, ProxyManager, Retry
from urllib3.exceptions import HTTPError, MaxRetryError, ProtocolError, ReadTimeoutError

from harness.cache import extraction
from harness.model.errors import HostError, RunStopped
from harness.system import process

_CHUNK = 2**20
_MOST_REDIRECTS = 10
_RETRY = Retry(
    total=3,
    other=0,  # A bad certificate will not get better.
    status_forcelist=(408, 429, 500, 502, 503, 504),
    raise_on_status=False,
    backoff_factor=0.25,
    retry_after_max=60,
)


def download(location: str, file: Path, stop: Event, *, timeout: float) -> str:
    """Copy a URL or an absolute path to `file`, and return the SHA-256 of its bytes as sent.

    A try fails once the server has been silent for `timeout` seconds.
    """
    url = Path(location).as_uri() if Path(location).is_absolute() else location
    checksum: Future[str] = Future()

    def receive(out: IO[bytes]) -> None:
        try:
            checksum.set_result(_receive(url, out, timeout))
        except Exception as error:
            checksum.set_exception(error)

    # A read cannot be interrupted, so its thread may be left behind, to end at the closed file.
    with file.open("wb") as out:
        Thread(target=receive, args=[out], daemon=True).start()
        while not wait([checksum], process.POLL_SECONDS).done:
            if stop.is_set():
                raise RunStopped
    try:
        return checksum.result()
    except (OSError, HTTPError, ValueError) as error:
        cause = error.reason if isinstance(error, MaxRetryError) else error
        raise HostError(
            f"could not download {location} ({cause}). Check the address and the network."
        ) from None


def _receive(url: str, out: IO[bytes], timeout: float) -> str:
    """Write the URL's content to `out`, starting again if it is cut off. Return its SHA-256."""
    try:
        _ = urlsplit(url).port
    except ValueError:
        # A parser's own message would quote a piece of the password, which cannot be redacted.
        raise ValueError("it is not a valid URL; percent-encode any password in it") from None
    if urlsplit(url).scheme not in ("http", "https"):
        with urlopen(url, timeout=timeout) as source:
            promised = int(source.headers.get("Content-Length", 0))
            return _save(iter(partial(source.read, _CHUNK), b""), promised, out)
    retry = _RETRY
    while True:
        with closing(_get(url, retry, timeout)) as response:
            if response.status >= 300:
                raise ValueError(f"HTTP Error {response.status}: {response.reason}")
            promised = response.length_remaining or 0
            try:
                return _save(response.stream(_CHUNK, decode_content=False), promised, out)
            except (ProtocolError, ReadTimeoutError) as error:
                # By itself, urllib3 retries only until the headers have arrived.
                if not (retry := response.retries or retry).total:
                    raise ValueError(f"it was cut after {response.tell()} bytes") from None
                retry = retry.increment("GET", error=error)
        retry.sleep()


def _get(url: str, retry: Retry, timeout: float) -> BaseHTTPResponse:
    """Send a GET and follow redirects. Each address gets its own proxy and its own credentials."""
    for _ in range(_MOST_REDIRECTS + 1):
        url, headers = _split_credentials(url, "Authorization")
        get = partial(_connections_to(url).request, "GET", redirect=False, preload_content=False)
        response = get(url, headers=headers, retries=retry, timeout=timeout)
        if not (target := response.get_redirect_location()):
            return response
        response.close()
        url = urljoin(url, target)
    raise ValueError(f"the server redirected more than {_MOST_REDIRECTS} times")


def _connections_to(url: str) -> PoolManager:
    """Return a connection pool that goes through the environment's proxy for the URL, if any."""
    parts = urlsplit(url)
    if not (proxy := getproxies().get(parts.scheme)) or proxy_bypass(parts.netloc):
        return PoolManager()
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    proxy, headers = _split_credentials(proxy, "Proxy-Authorization")
    return ProxyManager(proxy, proxy_headers=headers)


def _split_credentials(url: str, header: str) -> tuple[str, dict[str, str]]:
    """Move `user:password@` from the URL to a header, so that no error from urllib3 quotes it."""
    if (parts := urlsplit(url)).username is None:
        return url, {}
    token = b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}")).decode()
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2])
    return bare.geturl(), {header: f"Basic {token}"}


def _save(chunks: Iterable[bytes], promised: int, out: IO[bytes]) -> str:
    """Replace the content of `out` with at least `promised` bytes, and return their SHA-256."""
    out.truncate(out.seek(0))
    checksum = hashlib.sha256()
    for chunk in chunks:
        if max(promised, out.tell() + len(chunk)) > extraction.MOST_BYTES:
            raise ValueError(f"it is larger than {extraction.MOST_BYTES // 10**9} GB")
        checksum.update(chunk)
        out.write(chunk)
    # Otherwise it would pass for a file with another checksum, which the user is told to correct.
    if out.tell() < promised:
        raise ValueError(f"it was cut after {out.tell()} of {promised} bytes")
    return checksum.hexdigest()
