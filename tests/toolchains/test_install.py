"""Installs into empty caches, from conda-forge or from a channel on loopback."""

import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness.toolchains.host import PlanningHost
from harness.toolchains.install import conda
from quick import bare_project
from support import FIXTURES, HARNESS, planned, project, run, wait_for, write

CALC = ("--source", FIXTURES / "calc")


@pytest.fixture
def cache(tmp_path, monkeypatch, gcc):
    """Empty, and set only after `gcc` was had from the usual one."""
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_plan_asks_the_channel_and_installs_nothing(cache):
    cells = planned(*CALC, "--compiler", "gcc11.4", "--compiler", "gcc99", PATH="")
    ready, missing = cells.values()
    assert (ready["status"], ready["toolchain"]["version"]) == ("ready", "11.4.0")
    assert "gcc 11.4" in ready["toolchain"]["installs"]
    assert missing["status"] == "unavailable"
    assert "no such version" in missing["reason"]
    assert not (cache / "toolchains").exists()


@pytest.mark.slow
def test_an_install_that_is_killed_does_not_count_and_is_done_again(tmp_path, cache):
    arguments = [*CALC, "--compiler", "gcc11.4"]
    command = [*HARNESS, "run", *map(str, arguments), "--report", str(tmp_path / "killed")]
    with subprocess.Popen(command, env={**os.environ, "PATH": ""}) as first:
        wait_for(lambda: any(cache.glob("toolchains/gcc-*/conda-meta/*.json")))
        for process in [*psutil.Process(first.pid).children(recursive=True), first]:
            process.send_signal(signal.SIGKILL)
    (cell,) = planned(*arguments, "--offline", PATH="").values()
    assert cell["status"] == "unavailable"

    result = run(tmp_path, *arguments, PATH="")
    assert result.cell["status"] == "passed"
    assert result.cell["toolchain"]["cxx"].startswith(str(cache))
    assert "gcc 11.4: installed" in result.output


def test_two_installs_at_once_install_once(cache):
    bundle, said = conda.CondaEnv(name="ccache", specs=("ccache",)), []
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda _: conda.install_conda_env(bundle, said.append, threading.Event()), range(2)
            )
        )
    assert sum("to download" in line for line in said) == 1
    assert subprocess.run([bundle.prefix / "bin/ccache", "--version"]).returncode == 0


def serve_index(directory, *names):
    """An index whose packages are all missing."""
    records = {
        f"{name}-77.1.0-0.tar.bz2": {
            "name": name,
            "version": "77.1.0",
            "build": "0",
            "build_number": 0,
            "depends": [],
            "subdir": "noarch",
        }
        for name in names
    }
    write(directory / "served/noarch/repodata.json", json.dumps({"packages": records}))


@pytest.mark.parametrize("has_index", [True, False])
def test_a_failed_download_exits_4_and_stops_no_other_cell(tmp_path, cache, gcc, server, has_index):
    if has_index:
        serve_index(tmp_path, "gxx", "binutils")
    source = bare_project(tmp_path / "source", "add_test(NAME t COMMAND true)")
    compilers = ["--compiler", "gcc77", "--compiler", gcc["cxx"]]
    result = run(tmp_path, "--source", source, *compilers, HARNESS_CHANNEL=server)
    assert result.code == 4
    assert [cell["status"] for cell in result.cells.values()] == ["unavailable", "passed"]
    assert f"could not {'install' if has_index else 'look up'} gcc 77" in result.output


def test_a_project_that_needs_a_missing_gtest_is_unavailable_offline(tmp_path, clang, monkeypatch):
    prefix = os.path.commonpath([clang["cxx"], clang["cc"]]).removesuffix("/bin")
    if "/toolchains/" not in prefix:
        pytest.skip("clang 19 is the host's own, and cannot be put in an empty cache")
    (tmp_path / "cache/toolchains").mkdir(parents=True)
    (tmp_path / "cache/toolchains" / prefix.rpartition("/")[2]).symlink_to(prefix)
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    hidden = "CMAKE_IGNORE_PREFIX_PATH=/usr;/usr/local;/"
    result = run(tmp_path, *CALC, "--compiler", "clang19", "--offline", "-D", hidden)
    assert (result.code, result.cell["status"]) == (3, "unavailable")
    assert "needs GoogleTest" in result.cell["reason"]


@pytest.mark.parametrize("compiler", ["gcc11", "clang19"])
@pytest.mark.slow
def test_an_installed_compiler_uses_the_hosts_c_library(tmp_path, compiler):
    """And with it, everything else under /usr."""
    if not PlanningHost(offline=True).libc:
        pytest.skip("this host has no headers of its own")
    major, minor = os.confstr("CS_GNU_LIBC_VERSION").split()[1].split(".")[:2]
    main = f"#include <string>\nstatic_assert(__GLIBC__ == {major} && __GLIBC_MINOR__ == {minor});"
    body = "add_executable(a a.cpp)\nadd_test(NAME a COMMAND a)"
    source = project(tmp_path / "source", body, a=f"{main}\nint main() {{}}")
    assert run(tmp_path, "--source", source, "--compiler", compiler).cell["status"] == "passed"
