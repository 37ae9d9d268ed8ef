import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from support import HARNESS, environment, harness, wrapper


def test_version():
    assert harness("--version").stdout == f"harness {version('matrix-harness')}\n"


def test_help_does_not_import_the_engine():
    command = [sys.executable, "-X", "importtime", "-m", "harness", "run", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported
    assert not imported & {"harness.pipeline", "rich", "psutil", "jinja2", "nox", "asyncio"}


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(("typed", "offered"), [("tri", "triage"), ("run --resu", "--resume")])
def test_bash_completes(tmp_path, typed, offered):
    wrapper(tmp_path / "harness", *HARNESS)
    script = f"""
        PATH=$FOLDER:$PATH
        eval "$(harness completion bash)"
        COMP_WORDS=(harness {typed}) COMP_CWORD={len(typed.split())}
        _harness_completion harness
        echo "${{COMPREPLY[@]}}"
    """
    said = subprocess.check_output(["bash", "-c", script], env=environment(FOLDER=tmp_path))
    assert said.decode().split() == [offered]
