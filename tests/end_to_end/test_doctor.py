import json

import pytest

from harness.backends import BACKENDS
from harness.toolchains.compilers.registry import FAMILIES
from support import FIXTURES, harness, planned, write


def doctor(*arguments, **env):
    done = harness("doctor", "--json", *arguments, **env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def by_name(found, section):
    return {each["name"]: each for each in found[section]}


def test_it_accounts_for_every_family_and_backend(gcc, clang):
    found = doctor("--offline")
    named = {
        n for s in ("compilers", "toolkits", "installable", "missing") for n in by_name(found, s)
    }
    assert {*FAMILIES, *(b.title for b in BACKENDS.values() if b.kind != "cpu")} <= named
    assert not by_name(found, "compilers").keys() & by_name(found, "missing").keys()
    listed = {(each["name"], each["version"]): each for each in found["compilers"]}
    for toolchain in (gcc, clang):
        assert 20 in listed[toolchain["compiler"], toolchain["version"]]["standards"]
    assert by_name(found, "tools")["cmake"]["version"].startswith("4.")
    assert f"clang {clang['version']}" in harness("doctor", "--offline").stdout


def test_what_it_says_a_toolkit_takes_is_what_a_plan_says(gcc):
    found = doctor("--offline")
    toolkits = [each for each in found["toolkits"] if each["name"] == "CUDA"]
    if not toolkits:
        pytest.skip("this host has no CUDA toolkit")
    paths = {f"{c['name']} {c['version']}": c["path"] for c in found["compilers"]}
    for name in [name for name in paths if name.split()[0] in ("gcc", "clang")][:3]:
        flags = ["--source", FIXTURES / "calc", "--backend", "cuda-sm90", "--compiler", paths[name]]
        (cell,) = planned(*flags, "--offline", CUDACXX=toolkits[0]["path"]).values()
        assert ("does not accept" not in (cell["reason"] or "")) == (name in toolkits[0]["accepts"])


def test_on_a_bare_host_it_asks_the_channel_and_installs_nothing(tmp_path, server):
    record = {"version": "14.9.0", "build": "0", "build_number": 0, "subdir": "noarch"}
    records = {f"{name}-14.9.0-0.tar.bz2": {"name": name, **record} for name in ("gxx", "binutils")}
    write(tmp_path / "served/noarch/repodata.json", json.dumps({"packages": records}))
    env = {"PATH": "", "HARNESS_CACHE": tmp_path / "cache", "HARNESS_CHANNEL": server}
    doctor("--offline", **env)
    assert not (tmp_path / "requests").exists()

    found = doctor(**env)
    assert "gcc 14.9.0" in by_name(found, "installable")["gcc"]["text"]
    assert {"git", "msvc", "mingw"} <= by_name(found, "missing").keys()
    assert not (tmp_path / "cache/toolchains").exists()


def test_a_channel_that_fails_is_reported_without_its_password(tmp_path, server):
    channel = server.replace("//", "//me:letmein@")
    env = {"PATH": "", "HARNESS_CACHE": tmp_path / "cache", "HARNESS_CHANNEL": channel}
    (error,) = doctor(**env)["errors"]
    assert "could not look up" in error and "letmein" not in error
