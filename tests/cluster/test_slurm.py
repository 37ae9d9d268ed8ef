"""On a real Slurm of one node, which the tests start for themselves on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from clusters import Started, essence
from harness.cluster.worker_environment import give_mpi_a_slot_per_cpu
from harness.system.files import cache_dir
from quick import bare_project
from support import FIXTURES, environment, needs_linux, project, run, script, wait_for, write

pytestmark = needs_linux("Slurm")

CONFIGURATION = """
    ClusterName=tests
    SlurmctldHost={host}(127.0.0.1)
    SlurmctldPort={ports[0]}
    SlurmdPort={ports[1]}
    CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
    AuthInfo=socket={directory}/munge.socket
    SlurmUser={user}
    SlurmdUser={user}
    StateSaveLocation={directory}/state
    SlurmdSpoolDir={directory}/spool
    SlurmctldPidFile={directory}/slurmctld.pid
    SlurmdPidFile={directory}/slurmd.pid
    ProctrackType=proctrack/linuxproc
    SelectType=select/cons_tres
    SelectTypeParameters=CR_CPU
    SlurmdParameters=config_overrides
    SchedulerParameters=batch_sched_delay=0
    NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=8000
    PartitionName=plain Nodes=ALL Default=YES
    PartitionName=accelerated Nodes=ALL
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def ask(env, *command):
    return subprocess.run(command, env=environment(**env), capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def slurm():
    """The variable that leads to it."""
    if not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))) or os.geteuid():
        pytest.skip("needs root, and Debian's munge, slurmctld, slurmd and slurm-client")
    with ExitStack() as held:
        directory = Path(held.enter_context(tempfile.TemporaryDirectory()))
        host, ports = socket.gethostname().partition(".")[0], (free_port(), free_port())
        text = CONFIGURATION.format(
            host=host, ports=ports, directory=directory, user=getpass.getuser()
        )
        env = {"SLURM_CONF": write(directory / "slurm.conf", text)}
        (directory / "munge.key").write_bytes(os.urandom(128))
        (directory / "munge.key").chmod(0o600)
        directory.chmod(0o711)
        files = [f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed")]
        munge = ["munged", "--foreground", f"--socket={directory}/munge.socket", *files]
        for command in (munge, ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemon = held.enter_context(subprocess.Popen(command, env=environment(**env)))
            held.callback(daemon.terminate)
            wait_for((directory / "munge.socket").exists, 30)
        wait_for(lambda: "idle" in ask(env, "sinfo"), 60)
        yield env


@pytest.mark.slow
def test_a_cancelled_job_is_replaced_and_all_stays_on_loopback(tmp_path, slurm, matrix_file, gcc):
    gate = tmp_path / "gate"
    write(
        tmp_path / "small/gate.sh",
        f"test -e {gate} || exit 0; echo $SLURM_JOB_ID $PPID >> {gate}; sleep 600",
    )
    body = "add_library(one one.cpp)\nadd_test(NAME gate COMMAND sh ${PROJECT_SOURCE_DIR}/gate.sh)"
    matrix = matrix_file(
        "[axes]\nstd = [17, 20]", project(tmp_path / "small", body, one="int one;")
    )
    local = run(tmp_path, matrix)
    gate.touch()
    started = Started(tmp_path / "far", matrix, "--cluster", "slurm", **slurm)
    job, worker = wait_for(lambda: gate.read_text().split())[:2]
    sockets = [
        c
        for pid in (started.process.pid, int(worker))
        for c in psutil.Process(pid).net_connections()
    ]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    gate.unlink()
    ask(slurm, "scancel", job)
    assert essence(far := started.finished()) == essence(local), far.output
    assert "was lost" in far.output
    wait_for(lambda: not ask(slurm, "squeue", "--noheader"), 60)


@pytest.mark.slow
def test_a_gpu_job_comes_only_for_the_tests(tmp_path, slurm, matrix_file, clang):
    """nvidia-smi is a stand-in."""
    smi = script(tmp_path / "bin/nvidia-smi", "echo '0, GPU-bbb, NVIDIA H100, 9.0, 580.1'")
    pools = f"""
        [slurm]
        cores = 2
        memory = "2GB"
        [slurm.cpu]
        [slurm.gpu]
        queue = "accelerated"
        job_script_prologue = "export PATH={smi.parent}:$PATH"
    """
    matrix = matrix_file('[axes]\ncompiler = "clang19"\nbackend = "cuda-sm90"', FIXTURES / "device")
    file = write(tmp_path / "cluster.toml", pools)
    result = Started(tmp_path / "far", matrix, "--cluster", file, "--strict", **slurm).finished()
    assert (result.code, result.cell["status"]) == (0, "passed"), result.output
    assert [machine.split()[1] for machine in result.cell["machines"]] == ["(cpu-1)", "(gpu-1)"]
    assert result.output.index("wait for a GPU") < result.output.index("(gpu-1): joined")


@pytest.mark.slow
@pytest.mark.parametrize(("directives", "seen"), [([], "yes"), (["--export=NONE"], "")])
def test_mpirun_finds_its_slots_and_sbatch_decides_the_environment(
    tmp_path, slurm, matrix_file, installed, directives, seen
):
    mpirun = f"{installed('openmpi')}/bin/mpirun --allow-run-as-root"
    write(tmp_path / "small/see.sh", f'echo "seen $FROM_THE_SHELL" >> {tmp_path}/ranks')
    body = f"add_test(NAME two COMMAND {mpirun} -n 2 sh ${{PROJECT_SOURCE_DIR}}/see.sh)"
    matrix = matrix_file("", bare_project(tmp_path / "small", body))
    prologue = f"export HARNESS_CACHE={cache_dir()}"
    settings = f"cores = 2\njob_extra_directives = {directives}\njob_script_prologue = '{prologue}'"
    file = write(tmp_path / "cluster.toml", f"[slurm]\n{settings}")
    started = Started(tmp_path / "far", matrix, "--cluster", file, FROM_THE_SHELL="yes", **slurm)
    assert (result := started.finished()).code == 0, result.output
    assert (tmp_path / "ranks").read_text().splitlines() == [f"seen {seen}"] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "error"),
    [('queue = "none"', "invalid partition"), ('python = "/none"', "ended before its worker")],
)
def test_jobs_that_give_no_worker_end_the_run(tmp_path, slurm, matrix_file, setting, error):
    file = write(tmp_path / "cluster.toml", f"[slurm]\n{setting}")
    result = Started(tmp_path / "far", matrix_file(), "--cluster", file, **slurm).finished()
    assert (result.code, error in result.output) == (4, True), result.output


@pytest.mark.parametrize(("tasks", "slots"), [("1", "8"), ("4", "4"), ("1(x2)", "1(x2)")])
def test_only_a_job_of_one_task_gets_a_slot_per_cpu(monkeypatch, tasks, slots):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "8")
    monkeypatch.setenv(name := "SLURM_TASKS_PER_NODE", tasks)
    original = give_mpi_a_slot_per_cpu()
    assert (os.environ[name], original.get(name, slots)) == (slots, tasks)


def test_a_host_without_slurm_is_told_so(tmp_path, matrix_file):
    (tmp_path / "git").symlink_to(shutil.which("git"))
    result = Started(
        tmp_path / "far", matrix_file(), "--cluster", "slurm", PATH=tmp_path
    ).finished()
    assert (result.code, "there is no sbatch" in result.output) == (4, True), result.output


@pytest.mark.slow
def test_a_users_filter_for_squeue_does_not_hide_a_waiting_job(tmp_path, matrix_file):
    """Slurm's commands are stand-ins, and the job never starts."""
    script(tmp_path / "bin/sbatch", "echo Submitted batch job 7")
    script(tmp_path / "bin/scancel", "true")
    script(tmp_path / "bin/squeue", f'touch {tmp_path}/asked; test -n "$SQUEUE_STATES" || echo 7')
    file = write(tmp_path / "cluster.toml", "wait = 10\n[slurm]\ncores = 1")
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "SQUEUE_STATES": "RUNNING"}
    result = Started(tmp_path / "far", matrix_file(), "--cluster", file, **env).finished()
    assert "no worker came" in result.cell["reason"] and (tmp_path / "asked").exists()
