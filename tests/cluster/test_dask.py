"""Schedulers and workers are real. nvidia-smi is a stand-in, and no kernel is launched."""

import shutil
import signal
import subprocess
from contextlib import closing

import pytest

from clusters import Cluster, Started, essence
from support import (
    FIXTURES,
    commit,
    git,
    harness,
    is_gone,
    needs_linux,
    project,
    run,
    wait_for,
    write,
)

pytestmark = needs_linux("workers that are killed with their children")

H100 = "0, GPU-bbb, NVIDIA H100, 9.0, 580.1"
A100 = "0, GPU-aaa, NVIDIA A100, 8.0, 580.1"
# While the gate exists, this test says where it is, and waits.
GATE = """
    test -e "$1" && echo "$WORKER $$" >> "$1"
    while test -e "$1"; do sleep 0.05; done
    test -z "$OMP_NUM_THREADS" && test "$PYTHONHASHSEED" != 6640
"""
BODY = """
    find_package(GTest REQUIRED)
    add_executable(test_sum sum.cpp)
    target_compile_options(test_sum PRIVATE -O0)
    target_link_libraries(test_sum GTest::gtest_main)
    add_test(NAME test_sum COMMAND test_sum)
    add_test(NAME gate COMMAND sh ${PROJECT_SOURCE_DIR}/gate.sh $ENV{GATE})
    execute_process(COMMAND git describe --tags
                    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE tag)
    if(NOT tag MATCHES v1.2)
      message(FATAL_ERROR "no tag")
    endif()
"""
SUM = """
    #include <gtest/gtest.h>
    #warning "old sum"
    static_assert(__cplusplus >= 201703L, "too old");
    TEST(Sum, Adds) { EXPECT_EQ(1 + 1, 2); }
    TEST(Sum, Newer) { EXPECT_LT(__cplusplus, 202002L); }
"""


@pytest.fixture
def cluster(tmp_path):
    with closing(Cluster(tmp_path / "cluster")) as made:
        yield made


def gated(tmp_path, matrix_file, text=""):
    body = f"add_test(NAME gate COMMAND sh ${{PROJECT_SOURCE_DIR}}/gate.sh {tmp_path}/gate)"
    write(tmp_path / "small/gate.sh", GATE)
    source = project(tmp_path / "small", f"add_library(one one.cpp)\n{body}", one="int one;")
    return matrix_file(text, source), write(tmp_path / "gate", "")


def at_the_gate(gate, count=1):
    """The name of the worker and the test's process id."""
    return wait_for(lambda: gate.read_text().splitlines()[count - 1 :])[0].split()


def test_a_run_that_loses_a_worker_equals_the_local_one(tmp_path, cluster, matrix_file, gcc):
    gate = tmp_path / "gate"
    source = project(tmp_path / "small", BODY.replace("$ENV{GATE}", str(gate)), sum=SUM)
    write(source / "gate.sh", GATE)
    write(source / ".gitignore", ".env")
    write(source / ".env", "TOKEN=hush")
    commit(source)
    git(source, "tag", "v1.2")
    text = '[axes]\ncompiler = ["gcc", "gcc10", "/nowhere/g++"]\nstd = [17, 20]\n'
    matrix = matrix_file(
        text.replace('"/nowhere/g++"', '"gone"') + '[compilers]\ngone = "/nowhere/g++"', source
    )
    local = run(tmp_path, matrix, "--offline")
    statuses = [cell["status"] for cell in local.json["cells"]]
    assert statuses == ["passed", "failed", *["excluded"] * 2, *["unavailable"] * 2]

    cluster.add("one", nanny=True)
    cluster.add("two", nanny=True)
    gate.touch()
    started = Started(tmp_path / "far", matrix, "--offline", "--cluster", cluster.address)
    victim, _ = at_the_gate(gate)
    shutil.rmtree(source)  # The workers have their own copies.
    cluster.kill(victim)
    gate.unlink()
    far = started.finished()

    assert essence(far) == essence(local)
    assert list(cluster.directory.rglob(".gitignore")) and not list(cluster.directory.rglob(".env"))
    assert any("not sent: .env" in note for note in far.json["cells"][0]["notes"])
    (again,) = [cell for cell in far.json["cells"] if any("was lost" in n for n in cell["notes"])][
        :1
    ]
    assert [victim in machine for machine in again["machines"]] == [False]
    assert [span["stage"] for span in again["stages"]].count("test") == 1
    assert str(cluster.directory) in far.log("build", again["id"])
    assert (far.directory / "junit.xml").read_text().count('name="Sum.Adds"') == 2


@pytest.mark.slow
def test_builds_go_to_cpu_workers_and_tests_to_the_right_gpu(tmp_path, cluster, matrix_file, clang):
    body = """
        enable_language(CUDA)
        add_executable(probe probe.cpp kernel.cu)
        add_test(NAME probe COMMAND probe)
        add_test(NAME compiles COMMAND ${CMAKE_CXX_COMPILER} -E ${PROJECT_SOURCE_DIR}/${HEADER})
    """
    probe = """
        #include <cstdlib>
        #include <string>
        int main() {
          return std::getenv("WORKER") != std::string("hopper") || !std::getenv("DATA_TOKEN");
        }
    """
    source = project(tmp_path / "small", body, probe=probe)
    shutil.copy(FIXTURES / "device/kernel.cu", source)
    axes = '[axes]\ncompiler = "clang19"\nbackend = ["cuda-sm90", "cuda-sm75"]'
    axes += '\n[[override]]\nwhen = { backend = "cuda-*" }\nenv = { DATA_TOKEN = "0123456789abc" }'
    axes += '\n[[tests]]\nwhen = { binary = "compiles" }\ngpus = 0'
    for name, gpu in (("plain", None), ("ampere", A100), ("hopper", H100)):
        cluster.add(name, gpu=gpu)
    arguments = matrix_file(axes, source), "--cluster", cluster.address
    result = Started(tmp_path / "far", *arguments, "-D", "HEADER=probe.cpp").finished()
    tested, stranded = result.json["cells"]
    assert (result.code, tested["status"], stranded["status"]) == (0, "passed", "built"), (
        result.output
    )
    assert [machine.split()[1] for machine in tested["machines"]] == ["(plain)", "(hopper)"]
    assert [device["name"] for device in tested["devices"]] == ["NVIDIA H100"]
    assert {test["verdict"] for test in tested["tests"]} == {"passed"}
    assert {test["cause"] for test in stranded["tests"]} == {"no-device", None}
    assert not (cluster.directory / "hopper/cache/work").exists()
    assert not list(cluster.directory.rglob("*.tar.gz"))
    assert "'news'" not in (cluster.directory / "plain.log").read_text()

    result = Started(tmp_path / "red", *arguments, "-D", "HEADER=no.h", "-k", "*90").finished()
    assert (result.code, result.cell["status"]) == (1, "failed")
    assert result.verdicts == {("probe", None): "passed", ("compiles", None): "failed"}


@pytest.mark.slow
def test_an_interrupted_run_leaves_the_workers_free(tmp_path, cluster, matrix_file, gcc):
    matrix, gate = gated(tmp_path, matrix_file)
    cluster.add("one")
    started = Started(tmp_path / "far", matrix, "--cluster", cluster.address)
    _, pid = at_the_gate(gate)
    started.process.send_signal(signal.SIGTERM)
    result = started.finished()
    assert (result.code, result.cell["status"]) == (143, "interrupted")
    assert is_gone(int(pid))
    assert "Linking" in result.log("build")

    patience = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s"}
    started = Started(tmp_path / "again", matrix, "--cluster", cluster.address, **patience)
    at_the_gate(gate, 2)
    cluster.kill("scheduler")
    result = started.finished()
    assert (result.code, result.cell["status"]) == (4, "interrupted")
    assert "has gone" in result.json["errors"][0]


@pytest.mark.slow
def test_a_cell_that_no_worker_survives_is_given_up(tmp_path, cluster, matrix_file, gcc):
    matrix, gate = gated(tmp_path, matrix_file)
    for name in ("one", "two", "three"):
        cluster.add(name)
    started = Started(tmp_path / "far", matrix, "--cluster", cluster.address)
    for count in (1, 2, 3):
        cluster.kill(at_the_gate(gate, count)[0])
    result = started.finished()
    assert (result.code, result.cell["status"]) == (4, "interrupted")
    assert "3 workers were lost" in result.cell["reason"]

    file = write(tmp_path / "cluster.toml", f'scheduler = "{cluster.address}"\nwait = 0.5')
    result = Started(tmp_path / "again", matrix, "--cluster", file).finished()
    assert (result.code, "no worker came in 0.5 s" in result.cell["reason"]) == (4, True)
    assert "waiting for a worker" in result.output


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_settings_pass_through(tmp_path, matrix_file):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", cert], check=True)
    write(tmp_path / "small/gate.sh", GATE)
    body = "add_test(NAME gate COMMAND sh ${PROJECT_SOURCE_DIR}/gate.sh)"
    matrix = matrix_file("", project(tmp_path / "small", body, languages="NONE"))
    flags = ["--protocol", "tls", "--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key]
    with closing(Cluster(tmp_path / "cluster", *flags)) as cluster:
        cluster.add("one")
        tls = '[tls]\nca_file = "cert.pem"\ncert = "cert.pem"\nkey = "key.pem"'
        file = write(tmp_path / "cluster.toml", f'scheduler = "{cluster.address}"\n{tls}')
        assert Started(tmp_path / "a", matrix, "--cluster", file).finished().code == 0

        names = {"CA_FILE": cert, "CLIENT__CERT": cert, "CLIENT__KEY": key}
        env = {f"DASK_DISTRIBUTED__COMM__TLS__{name}": value for name, value in names.items()}
        assert (
            Started(tmp_path / "b", matrix, "--cluster", cluster.address, **env).finished().code
            == 0
        )

        without = Started(tmp_path / "c", matrix, "--cluster", cluster.address).finished()
        assert (without.code, "cannot reach the scheduler" in without.output) == (4, True)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "give either scheduler"),
        ('scheduler = "nowhere"', "is not an address"),
        ("[slurm]\nqeue = 'a'", "Did you mean 'queue'?"),
        ("[slurm.gpu]\njobs = 0", "slurm.gpu.jobs: '0' is not a count"),
        ("[slurm]\n[tls]\nca_file = 'a'\ncert = 'a'", "tls.ca_file: there is no file"),
    ],
)
def test_a_bad_cluster_file_is_refused(tmp_path, matrix_file, text, error):
    done = harness(
        "run", matrix_file(), "--cluster", write(tmp_path / "cluster.toml", text), cwd=tmp_path
    )
    assert (done.returncode, error in done.stderr) == (2, True), done.stderr


def test_a_resumed_run_trusts_no_cell_that_a_worker_had_finished(tmp_path, cluster, matrix_file):
    header = write(tmp_path / "outside/result.h", "#define RESULT 0\n")
    body = "add_executable(a a.cpp)\nadd_test(NAME a COMMAND a)"
    program = f'#include "{header}"\nint main() {{ return RESULT; }}\n'
    matrix = matrix_file("[axes]\nstd = [17, 20]", project(tmp_path / "small", body, a=program))
    cluster.add("one")
    flags = "--offline", "--resume", "--cluster", cluster.address
    first = run(tmp_path, matrix, *flags)
    assert first.code == 0
    # As if the run had been killed just before its second cell ended.
    journal = first.directory / "journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    ends = [number for number, line in enumerate(lines) if '"CellFinished"' in line]
    journal.write_text("".join(lines[: ends[-1]]))

    write(header, "#define RESULT 1\n")
    resumed = run(tmp_path, matrix, *flags)
    assert [cell["status"] for cell in resumed.json["cells"]] == ["failed", "failed"]
    assert "RunResumed" in journal.read_text()
