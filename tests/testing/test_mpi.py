"""Real Open MPI, on the CPU."""

import pytest

from scripted import Prebuilt, by_case

# Naming the components saves each rank from loading and probing the others.
SHARED_MEMORY = "--mca btl self,sm --mca pml ob1 --mca osc sm --mca coll basic,libnbc,self"
ALLOWED = {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}


@pytest.fixture
def under_mpi(tmp_path, installed):
    prefix = installed("openmpi")
    launcher = [f"{prefix}/bin/mpirun", "--oversubscribe", *SHARED_MEMORY.split(), "-n", "2"]
    before = f"""
        add_compile_definitions(WITH_MPI)
        include_directories(SYSTEM {prefix}/include)
        link_libraries({prefix}/lib/libmpi.so)
    """

    def run(script, *flags, in_ctest=False):
        cmake = f"add_test(NAME two COMMAND {' '.join(launcher)} $<TARGET_FILE:t>)" * in_ctest
        scripted = Prebuilt(tmp_path, cmake, register=not in_ctest, before=before, t=script)
        rules = "" if in_ctest else f"[[tests]]\nlauncher = {launcher}"
        return scripted, scripted.run("-j", 4, *flags, rules=rules, **ALLOWED)

    return run


@pytest.mark.parametrize("in_ctest", [False, True])
def test_the_worst_rank_decides_and_the_binary_is_not_split(under_mpi, in_ctest):
    script = (
        "S.Both barrier\nS.OneFails rank 1 fail\nS.OneSkips rank 0 skip\nS.Slow rank 0 sleep 900"
    )
    scripted, result = under_mpi(script, in_ctest=in_ctest)
    assert list(by_case(result).values()) == ["passed", "failed", "passed", "passed"]
    assert {binary for binary, _ in result.tests} == {"two" if in_ctest else "t"}
    message = next(test["message"] for test in result.tests.values() if test["message"])
    assert message.startswith("rank 1: ")
    assert len(scripted.processes()) == 2


@pytest.mark.parametrize("death", ["segv", "_exit 0", "exit 1", "mpi-abort"])
def test_a_dead_rank_ends_the_job_and_the_rest_still_runs(under_mpi, death):
    _, result = under_mpi(f"S.Before barrier\nS.Kills rank 1 {death}\nS.After barrier")
    assert by_case(result) == {"S.Before": "passed", "S.Kills": "crashed", "S.After": "passed"}


def test_a_rank_that_waits_for_ever_times_out(under_mpi):
    _, result = under_mpi("S.Waits rank 1 wait\nS.After barrier", "--timeout", 4)
    assert by_case(result) == {"S.Waits": "timed-out", "S.After": "passed"}


def test_no_case_has_passed_that_one_rank_never_reached(under_mpi):
    _, result = under_mpi("S.One barrier\nS.Two\n@running rank 1 exit 1")
    assert by_case(result) == {"S.One": "crashed", "S.Two": "crashed"}
    assert "on rank 1" in result.tests["t", "S.Two"]["message"]
