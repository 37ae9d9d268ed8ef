import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from support import environment, needs_posix, project, show, wait_for, write

TOX = [sys.executable, "-m", "tox"]
TESTS = """
    add_test(NAME t COMMAND ${CMAKE_COMMAND} -P ${CMAKE_SOURCE_DIR}/t.cmake)
"""
SCRIPT = """
    if(DEFINED ENV{COMPLAINT})
      message(FATAL_ERROR "$ENV{COMPLAINT}")
    elseif(DEFINED ENV{STARTED})
      file(TOUCH $ENV{STARTED})
      execute_process(COMMAND ${CMAKE_COMMAND} -E sleep 300)
    endif()
"""
OWN = """
    [tox]
    env_list = mine
    no_package = true
    [testenv]
    set_env = VIRTUALENV_NO_SEED = 1
    list_dependencies_command = python -c pass
    commands_pre = python -c "print('before mine')"
    commands = python -c "print('ran {env_name}')"
"""
CELLS = [f"host-cxx{std}-{backend}" for std in (17, 20) for backend in ("cpu", "cuda-sm90")]


def tox(cwd, *arguments, **env):
    command = [*TOX, *map(str, arguments)]
    env["CI"] = "true"  # In CI, tox takes one more step: it lists each environment's packages.
    done = subprocess.run(
        command, cwd=cwd, env=environment(**env), capture_output=True, text=True, timeout=900
    )
    assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
    return done


def chosen(cwd, *arguments):
    return re.findall(r"^\[testenv:(.*)\]", tox(cwd, "config", *arguments).stdout, re.MULTILINE)


@pytest.fixture
def user(tmp_path):
    write(project(tmp_path / "source", TESTS, languages="NONE") / "t.cmake", SCRIPT)
    write(tmp_path / "tox.ini", OWN)
    head = "[project]\nsource = '../source'\n[axes]\n"
    axes = "std = [17, 20]\nbackend = ['cpu', 'cuda-sm90']"
    write(tmp_path / "matrices/default.toml", head + axes)
    write(tmp_path / "matrices/weekly.toml", head + "std = 23")
    return tmp_path


def test_the_sessions_are_listed_and_bare_tox_runs_only_the_projects_own(user):
    listed = tox(user / "source", "list", "--no-desc").stdout.split()
    assert sorted(listed) == sorted(["mine", "build-cpu", "build-cuda-sm90", *CELLS, "weekly"])
    bare = tox(user)
    assert (bare.returncode, "ran mine" in bare.stdout) == (0, True)
    assert not (user / "reports").exists()


def test_a_factor_runs_each_of_its_cells_once(user):
    done = tox(user, "-f", "cpu", "--", "--work", "work")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "before mine" not in done.stdout
    runs = [show(directory) for directory in sorted(user.glob("reports/2*"))]
    assert [cell["id"] for run in runs for cell in run["cells"]] == CELLS[::2]
    assert chosen(user, "-f", "cuda-sm90") == CELLS[1::2]
    assert chosen(user, "-f", "build", "cuda") == ["build-cuda-sm90"]


def test_variables_arguments_and_exit_codes_get_through_and_a_failure_can_be_reproduced(user):
    arguments = "-e", "build-cpu", "--", "--work", "my {work}", "-k"
    done = tox(user / "matrices", *arguments, "*17*", COMPLAINT="heard")
    assert (done.returncode, "heard" in done.stdout) == (1, True)
    program, *command = shlex.split(re.search("reproduce: (.*)", done.stdout)[1])
    assert [program, *command[:3]] == ["tox", "-e", "build-cpu", "-c"]
    again = tox(user.parent, *command, COMPLAINT="heard")
    assert (again.returncode, "1 cell in" in again.stdout) == (1, True)
    assert (user / "matrices/my {work}/host-cxx17-cpu").exists()
    assert tox(user, *arguments, "nothing").returncode == 2


@pytest.mark.parametrize(
    ("name", "hint"), [("cxx17", "use -f cxx17"), ("host-cxx17-cuda-cpu", "Did you mean")]
)
def test_a_name_that_only_has_known_factors_does_not_pass_with_nothing_run(user, name, hint):
    done = tox(user, "-e", name)
    assert done.returncode != 0
    assert hint in done.stdout + done.stderr


def test_the_projects_own_sections_win_or_add(user):
    (user / "tox.ini").unlink()
    (user / "matrices").rename(user / "ci")
    settings = """
        harness_matrices = "ci"
        env_list = ["weekly", "build-cpu"]
        env_run_base.commands = [["shared"]]
        env.build-cuda-sm90.commands = [["own"]]
        env.build-cpu.description = "Mine."
    """
    write(user / "tox.toml", settings)
    names = "weekly,build-cuda-sm90,build-cpu"
    shown = tox(user, "config", "-e", names, "-k", "commands", "description").stdout
    weekly, cuda, cpu = re.findall("commands = (.*)", shown)
    assert (weekly, cuda) == ("shared", "own")
    assert "harness run ci" in cpu
    assert "description = Mine." in shown


def test_a_bad_matrix_is_an_error_only_for_what_needs_it(user):
    write(user / "matrices/default.toml", "[projcet]")
    for arguments, fails in (
        (["list"], True),
        (["-e", "build-cpu"], True),
        (["config", "-e", "mine"], False),
    ):
        done = tox(user, *arguments)
        assert bool(done.returncode) == fails
        assert "Did you mean 'project'?" in done.stdout + done.stderr


def test_a_project_without_a_matrix_is_offered_nothing_and_loads_nothing(tmp_path):
    write(tmp_path / "tox.ini", OWN)
    write(tmp_path / "matrices/identity.toml", "rows = 3")
    done = tox(tmp_path, "list", "--no-desc", PYTHONPROFILEIMPORTTIME=1)
    assert done.stdout.split() == ["mine"]
    assert "harness.matrix" not in done.stderr


@needs_posix("a signal to a process group")
def test_ctrl_c_leaves_a_report(user):
    command = [*TOX, "-e", "host-cxx17-cpu", "--", "--work", "work"]
    env = environment(STARTED=user / "started")
    with subprocess.Popen(command, cwd=user, env=env, start_new_session=True) as child:
        wait_for((user / "started").exists)
        os.killpg(child.pid, signal.SIGINT)
    assert child.returncode != 0
    assert show(user / "reports/latest")["exit_code"] == 130
    assert (user / "reports/latest/junit.xml").exists()
