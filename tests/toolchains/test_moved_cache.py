"""A cache that is restored at another path."""

import json
import shutil
import threading

import pytest

from channel import Channel
from harness.model.errors import HostError
from harness.toolchains.install import conda
from quick import bare_project
from support import needs_posix, run

pytestmark = needs_posix("a shell for the project's test")

PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"


@pytest.fixture
def published(tmp_path, server, monkeypatch):
    """The package `tool`, whose file `where` holds the prefix that it is installed in."""
    path = {"_path": "where", "path_type": "hardlink", "size_in_bytes": len(PLACEHOLDER)}
    path |= {"prefix_placeholder": PLACEHOLDER, "file_mode": "text"}
    paths = json.dumps({"paths": [path], "paths_version": 1})
    files = {"where": PLACEHOLDER, "info/paths.json": paths}
    Channel(tmp_path / "served").publish("tool", "1.0", files=files)
    monkeypatch.setenv("HARNESS_CHANNEL", server)
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "old"))


def restore(tmp_path, monkeypatch, how=shutil.move):
    how(tmp_path / "old", tmp_path / "another")
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "another"))
    (tmp_path / "requests").unlink()


def install(**arguments):
    tool = conda.CondaEnv(name="tool", specs=("tool",))
    conda.install_conda_env(tool, lambda progress: None, threading.Event(), **arguments)
    return tool


@pytest.mark.usefixtures("published")
@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_its_packages_are_installed_again_even_offline(tmp_path, monkeypatch, matrix_file, how):
    source = bare_project(tmp_path / "source", "add_test(NAME t COMMAND grep -x ${AT} ${AT}/where)")
    matrix = matrix_file("[dependencies.tool]\nconda = 'tool'\nvariable = 'AT'", source)
    assert run(tmp_path, matrix).cell["status"] == "passed"
    restore(tmp_path, monkeypatch, how)
    result = run(tmp_path, matrix, "--offline", "--std", 17, "--std", 20)
    assert [cell["status"] for cell in result.cells.values()] == ["passed"] * 2, result.output
    assert not (tmp_path / "requests").exists()


@pytest.mark.usefixtures("published")
def test_a_marker_with_no_path_is_judged_by_condas_records(tmp_path, monkeypatch):
    (install().prefix / ".complete").write_text("")
    assert len(conda.installed_prefixes()) == 1
    restore(tmp_path, monkeypatch)
    assert conda.installed_prefixes() == []
    shutil.rmtree(tmp_path / "another/downloads")
    prefix = install().prefix
    assert (prefix / "where").read_text() == str(prefix)


@pytest.mark.usefixtures("published")
def test_a_damaged_package_is_not_downloaded_offline(tmp_path, monkeypatch):
    install()
    restore(tmp_path, monkeypatch)
    next(tmp_path.glob("another/downloads/packages/*/info/index.json")).write_text("{")
    with pytest.raises(HostError, match="is not in the cache"):
        install(offline=True)
    assert not (tmp_path / "requests").exists()
