"""Installs from a channel on loopback that fails at first, needs a login, or is behind a proxy."""

import shutil
import threading
from base64 import b64encode
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from channel import Channel
from harness.toolchains.install import conda
from support import write


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.asked[self.command, self.path] += 1
        file = server.directory / urlsplit(self.path).path.lstrip("/")
        is_first = server.asked[self.command, self.path] == 1
        if server.login and self.headers["Authorization"] != server.login:
            return self.send_error(401)
        if not file.is_file():
            return self.send_error(404)
        if is_first and server.fault == "busy":
            return self.send_error(503)
        if is_first and server.fault == "hangs up":
            return None
        content = file.read_bytes()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[:20] if is_first and server.fault == "cut" else content)
        return None

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """A server that is HARNESS_CHANNEL, and has the package `tool`. It can also act as a proxy."""
    (tmp_path / "channel").mkdir()
    Channel(tmp_path / "channel").publish("tool", "1.0")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.directory, http.asked, http.login, http.fault = tmp_path / "channel", Counter(), "", ""
        http.url = f"http://127.0.0.1:{http.server_port}"
        monkeypatch.setenv("HARNESS_CHANNEL", http.url)
        monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=http.serve_forever, args=[0.02], daemon=True).start()
        yield http
        http.shutdown()


def install():
    tool = conda.CondaEnv(name="tool", specs=("tool",))
    conda.install_conda_env(tool, lambda progress: None, threading.Event())
    return (tool.prefix / "share/tool.txt").read_text()


@pytest.mark.parametrize("fault", ["busy", "hangs up", "cut"])
def test_a_request_that_fails_once_is_made_again(channel, fault):
    channel.fault = fault
    assert install() == "1.0-0"


@pytest.mark.parametrize("variable", ["NETRC", "HOME"])
def test_the_login_comes_from_netrc(channel, tmp_path, monkeypatch, variable):
    channel.login = f"Basic {b64encode(b'me:sesame').decode()}"
    netrc = write(tmp_path / "home/.netrc", "machine 127.0.0.1 login me password sesame\n")
    monkeypatch.delenv("NETRC", raising=False)
    monkeypatch.setenv(variable, str(netrc if variable == "NETRC" else netrc.parent))
    assert install() == "1.0-0"


def test_a_proxy_is_used_unless_the_host_is_exempt(channel, tmp_path, server, monkeypatch):
    """The channel's own address is a server with no packages, so only the proxy can give them."""
    monkeypatch.setenv("HARNESS_CHANNEL", server)
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, channel.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert install() == "1.0-0"
    assert not (tmp_path / "requests").exists()

    shutil.rmtree(tmp_path / "cache")
    shutil.copytree(channel.directory, tmp_path / "served", dirs_exist_ok=True)
    channel.asked.clear()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert (install(), channel.asked) == ("1.0-0", {})
