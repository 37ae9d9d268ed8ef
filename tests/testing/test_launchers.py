import os
import shutil

import pytest

from harness.system import process
from harness.testing.process import wrappers
from support import needs_posix, python


@pytest.mark.parametrize(("status", "seen_by_launcher"), [(1, 0), (7, 7)])
def test_each_rank_gets_its_own_arguments_and_leaves_its_status(tmp_path, status, seen_by_launcher):
    directories = [tmp_path / "0", tmp_path / "1"]
    for directory in directories:
        directory.mkdir()
    env = {**os.environ, "PMI_RANK": "1", "DYLD_LIBRARY_PATH": "/kept"}
    wrapper = wrappers.rank_wrapper(directories, [["zero"], ["one", "caf\xe9 *"]], env)
    rank = python(f"print(ascii(sys.argv[1:]), os.getenv('DYLD_LIBRARY_PATH')); sys.exit({status})")
    outcome = process.run_process([*wrapper, *rank], env=env)
    assert (outcome.output, outcome.code) == ("['one', 'caf\\xe9 *'] /kept\n", seen_by_launcher)
    assert list(map(wrappers.rank_code, directories)) == [None, status]


def test_a_checker_is_known_by_its_name_on_windows_too():
    assert "--error-exitcode=86" in wrappers.with_strict_checkers(["compute-sanitizer.exe"])


@needs_posix("sh")
@pytest.mark.parametrize("shell", [*filter(shutil.which, ["sh", "bash"])])
def test_the_shell_reads_no_value_as_code(tmp_path, shell):
    odd = "a[$(touch ran)] `touch ran`; touch ran \\ \" ' *"
    (directory := tmp_path / odd / "0").mkdir(parents=True)
    env = {**os.environ, "PMI_RANK": "a[$(touch ran)]", "word": "kept"}
    _, *wrapper = wrappers.rank_wrapper([directory], [[odd, "", " b "]], env)
    rank = python("print([*sys.argv[1:], os.environ['word']])", odd)
    outcome = process.run_process([shell, *wrapper, *rank], env=env, cwd=tmp_path)
    assert outcome.output == f"{[odd, odd, '', ' b ', 'kept']}\n"
    assert not (tmp_path / "ran").exists()
