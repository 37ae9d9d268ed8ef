"""Downloads, from a loopback server that gives scripted answers."""

import gzip
import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness.cache import download, extraction
from harness.model.errors import HostError

BODY = gzip.compress(b"the content")
BASIC = "Basic bWU6cEBzcw=="  # me:p@ss


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        answer = self.server.answers.pop(0)
        if answer == "dropped":
            return
        self.send_response(200 if answer == "cut" else answer)
        self.send_header("Location", "/moved")
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", len(BODY))
        self.end_headers()
        self.wfile.write(BODY[:5] if answer == "cut" else BODY)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(download._RETRY, "backoff_factor", 0)
    with HTTPServer(("127.0.0.1", 0), Scripted) as http:
        http.requests, http.address = [], f"127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield http
        http.shutdown()


@pytest.fixture
def get(server, tmp_path):
    def get(*answers, url=f"http://{server.address}/a"):
        server.answers = list(answers)
        checksum = download.download(url, tmp_path / "got", threading.Event(), timeout=5)
        assert (tmp_path / "got").read_bytes() == BODY
        assert checksum == hashlib.sha256(BODY).hexdigest()

    return get


@pytest.mark.parametrize("fault", [503, "dropped", "cut"])
def test_a_passing_fault_is_retried(server, get, fault):
    get(fault, fault, 200)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("fault", "tries", "said"),
    [
        (404, 1, "404: Not Found"),
        (503, 4, "503: Service Unavailable"),
        ("dropped", 4, "closed connection"),
        ("cut", 4, "it was cut after 5 bytes"),
        (302, 11, "redirected more than 10 times"),
    ],
)
def test_a_lasting_fault_is_named(server, get, fault, tries, said):
    with pytest.raises(HostError, match=said):
        get(*[fault] * 20)
    assert len(server.requests) == tries


def test_credentials_are_not_sent_on_after_a_redirect(server, get):
    get(302, 200, url=f"http://me:p%40ss@{server.address}/a")
    sent = [(path, headers["Authorization"]) for path, headers in server.requests]
    assert sent == [("/a", BASIC), ("/moved", None)]


def test_the_proxy_of_the_environment_is_used_unless_the_host_is_exempt(server, get, monkeypatch):
    monkeypatch.setenv("http_proxy", f"me:p%40ss@{server.address}")
    get(200)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    get(200)
    sent = [(path, headers["Proxy-Authorization"]) for path, headers in server.requests]
    assert sent == [(f"http://{server.address}/a", BASIC), ("/a", None)]


def test_a_path_and_a_file_url_are_copied(get, tmp_path):
    (file := tmp_path / "a b").write_bytes(BODY)
    get(url=str(file))
    get(url=file.as_uri())


def test_a_download_beyond_the_size_limit_is_refused(server, get, monkeypatch):
    monkeypatch.setattr(extraction, "MOST_BYTES", 10)
    with pytest.raises(HostError, match="it is larger than"):
        get(200)
    assert len(server.requests) == 1
