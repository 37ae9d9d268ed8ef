"""Handles the commands that wrap a binary: MPI launchers, and checkers such as valgrind."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

_MPI = ("mpirun", "mpiexec", "orterun", "prterun", "srun")
_RANK_FLAGS = ("-n", "--n", "-np", "--np", "-c")
_HOST_FLAGS = ("-H", "-host", "-hosts", "-hostfile", "-machinefile", "-f")
_CLUSTER_VARIABLES = ("SLURM_JOB_NUM_NODES", "PBS_NUM_NODES")
# Left to themselves, these report errors and exit with 0. A later flag of the user's wins.
_CHECKERS = {
    "compute-sanitizer": {
        "--error-exitcode": "86",
        "--require-cuda-init": "no",
        "--target-processes": "all",
    },
    "valgrind": {"--error-exitcode": "86"},
}
# MPI gives every rank the same command, so this adds each one's own arguments. It holds back the
# status of an ordinary failure, at which the launcher would kill the ranks that are still busy.
# The text is fixed, and values are only ever quoted words. The rank is checked first, since bash
# would run a command in a sum. The names are odd so as to change no variable of the test's.
_RANK_SCRIPT = """
_h_rank=${OMPI_COMM_WORLD_RANK:-${PMIX_RANK:-${PMI_RANK:-0}}}
case $_h_rank in *[!0-9]*) _h_rank=0; esac
_h_dir=$1/$((_h_rank % $2)); shift 2
while IFS= read -r _h_word; do set -- "$@" "$_h_word"; done <"$_h_dir/arguments"
"$@"; _h_status=$?
echo $_h_status >"$_h_dir/status"
[ $_h_status = 1 ] || exit $_h_status
"""
# This does the same on Windows, which has no sh.
_RANK_PROGRAM = """
import os, pathlib, subprocess, sys
directory, ranks, *command = sys.argv[1:]
me = pathlib.Path(directory, str(int(os.getenv("PMI_RANK", 0)) % int(ranks)))
status = subprocess.call(command + (me / "arguments").read_text("utf-8").split("\\n")[:-1])
(me / "status").write_text(str(status))
sys.exit(0 if status == 1 else status - 2**32 * (status >= 2**31))
"""
STATUS_VARIABLE = "HARNESS_STATUS_FILE"
"""Every process that `status_wrapper` starts has this variable, and so do its descendants."""
_STATUS_SCRIPT = f"""
{STATUS_VARIABLE}=$1; export {STATUS_VARIABLE}; shift
"$@"; _h_status=$?
echo $_h_status >"${STATUS_VARIABLE}"
exit $_h_status
"""
_STATUS_PROGRAM = f"""
import os, pathlib, subprocess, sys
os.environ["{STATUS_VARIABLE}"] = sys.argv[1]
status = subprocess.call(sys.argv[2:])
pathlib.Path(sys.argv[1]).write_text(str(status))
sys.exit(status - 2**32 * (status >= 2**31))
"""


def is_mpi(prefix: Sequence[str]) -> bool:
    """Return whether any of these words is an MPI launcher."""
    return any(Path(word).name.partition(".")[0] in _MPI for word in prefix)


def rank_count(prefix: Sequence[str]) -> int | None:
    """Return the number of ranks that an MPI command asks for, if it names one."""
    counts = (n for flag, n in pairwise(prefix) if flag in _RANK_FLAGS and n.isdecimal())
    return int(next(counts, 0)) or None


def may_leave_host(prefix: Sequence[str]) -> bool:
    """Return whether ranks may start on another host, where they cannot reach the harness."""
    if not is_mpi(prefix):
        return False
    flags = {"-" + word.lstrip("-").partition("=")[0] for word in prefix if word.startswith("-")}
    many_nodes = any(os.getenv(name, "1") != "1" for name in _CLUSTER_VARIABLES)
    by_slurm = any(Path(word).name == "srun" for word in prefix)
    return many_nodes or by_slurm or not flags.isdisjoint(_HOST_FLAGS)


def has_checker(prefix: Sequence[str]) -> bool:
    """Return whether any of these words is a checker such as valgrind."""
    return any(_name(word) in _CHECKERS for word in prefix)


def is_compute_sanitizer(word: str) -> bool:
    """Return whether this word of a command is that program."""
    return _name(word) == "compute-sanitizer" and "=" not in word


def hides_exit_status(prefix: Sequence[str]) -> bool:
    """Return whether a launcher exits with 0 after any program that has made no CUDA call."""
    sees_children = not any(word.endswith("application-only") for word in prefix)
    return any(map(is_compute_sanitizer, prefix)) and sees_children and not is_mpi(prefix)


def status_wrapper(file: Path) -> list[str]:
    """Return the words in front of a program that write its exit status to a file."""
    if sys.platform == "win32":
        (program := file.with_suffix(".py")).write_text(_STATUS_PROGRAM)
        return [sys.executable, "-I", "-S", str(program), str(file)]
    return ["/bin/sh", "-c", _STATUS_SCRIPT, "test", str(file)]


def with_strict_checkers(prefix: Sequence[str]) -> list[str]:
    """Return the command with the flags that make its checkers fail on an error."""
    given = {word.partition("=")[0] for word in prefix}
    words = []
    for word in prefix:
        flags = _CHECKERS.get(_name(word), {})
        words += [word, *(f"{flag}={value}" for flag, value in flags.items() if flag not in given)]
    return words


def _name(word: str) -> str:
    return Path(word).name.removesuffix(".exe").removesuffix(".bat")


def rank_wrapper(
    directories: Sequence[Path], arguments: Sequence[Sequence[str]], env: Mapping[str, str]
) -> list[str]:
    """Return the words between an MPI launcher and the binary that give each rank its arguments.

    Each directory has to be named after its rank.
    """
    for directory, words in zip(directories, arguments, strict=True):
        (directory / "arguments").write_bytes(os.fsencode("".join(f"{word}\n" for word in words)))
    place = [str(directories[0].parent), str(len(directories))]
    if sys.platform == "win32":
        program = directories[0].with_name("rank.py")
        program.write_text(_RANK_PROGRAM)
        return [sys.executable, "-I", "-S", str(program), *place]
    # macOS removes these variables when it starts its own programs, such as sh.
    lost = [f"{name}={value}" for name, value in env.items() if name.startswith("DYLD_")]
    return ["/bin/sh", "-c", _RANK_SCRIPT, "rank", *place, *(["env", *lost] if lost else [])]


def rank_code(directory: Path) -> int | None:
    """Return a rank's exit code, or None if it still runs or was killed with the whole job."""
    return recorded_code(directory / "status")


def recorded_code(file: Path) -> int | None:
    """Return the exit code that a wrapper has written to a file, if it has."""
    with suppress(OSError, ValueError):
        status = int(file.read_bytes())
        return 128 - status if 128 < status < 160 and sys.platform != "win32" else status
    return None
