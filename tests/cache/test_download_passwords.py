"""A password in the URL of a download that fails is neither shown nor stored."""

import os
import threading

import pytest

from harness.cache import fetch
from harness.model.errors import HostError
from harness.results.redaction.redactor import SecretRedactor
from support import harness, project, write

CHECKSUM = "0" * 64


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def with_password(server, password):
    return server.replace("://", f"://me:{password}@")


@pytest.mark.parametrize(
    ("password", "file", "said"),
    [
        ("sword%2Ffish", "absent", "404"),
        ("sword@fish", "absent", "404"),
        ("swordfish", "changed", "has the SHA-256"),
        ("sword/fish", "absent", "not a valid URL"),
        ("sword#fish", "absent", "not a valid URL"),
        ("sword?fish", "absent", "not a valid URL"),
    ],
)
def test_no_piece_of_it_is_left_in_the_redacted_error(server, tmp_path, password, file, said):
    write(tmp_path / "served/changed", "other content")
    url = f"{with_password(server, password)}/{file}"
    with pytest.raises(HostError, match=said) as raised:
        fetch.from_archive(url, CHECKSUM, tmp_path, threading.Event())
    shown = SecretRedactor([]).text(str(raised.value)).replace("password", "")
    assert "sword" not in shown and "fish" not in shown


def test_it_reaches_neither_the_terminal_nor_the_run_directory(server, tmp_path):
    project(tmp_path / "source", "")
    url = f"{with_password(server, 'sword fish')}/absent.tar.gz"
    archives = f'one.archives = [{{ url = "{url}", sha256 = "{CHECKSUM}" }}]'
    write(tmp_path / "matrix.toml", f'[project]\nsource = "source"\n[dependencies]\n{archives}')
    env = {"HARNESS_CACHE": tmp_path / "cache", "HARNESS_CHANNEL": server}
    done = harness("run", "matrix.toml", "--report", "run", "--verbose", cwd=tmp_path, **env)
    printed = done.stdout + done.stderr
    stored = [file.read_text("utf-8") for file in (tmp_path / "run").rglob("*") if file.is_file()]
    assert done.returncode == 4, printed
    for text in (printed, "".join(stored)):
        assert "could not download http://***@" in text
        assert "sword" not in text and "fish" not in text
