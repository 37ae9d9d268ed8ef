"""The specimens with known answers, where this checkout has them beside it."""

import json
import shutil
import subprocess
import sys

import pytest

from faulty import red_run, triage
from support import ROOT

SPECIMENS = ROOT.parent / "shared/specimens"
COMPILERS = ("g++-12", "clang++-14", "clang++-16", "clang++-19")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not SPECIMENS.is_dir(), reason=f"needs the specimens in {SPECIMENS}"),
    pytest.mark.skipif(not all(map(shutil.which, COMPILERS)), reason=f"needs {COMPILERS}"),
]


@pytest.mark.parametrize(
    "answer", sorted(SPECIMENS.glob("triage/*/expected.json")), ids=lambda f: f.parent.name
)
def test_the_findings_are_the_expected_ones(tmp_path, answer):
    axes = json.loads(answer.read_text())["matrix"]
    flags = [word for axis in axes for value in axes[axis] for word in (f"--{axis}", value)]
    result = json.dumps(triage(red_run(tmp_path, answer.parent, *flags).directory))
    check = [sys.executable, SPECIMENS / "check.py", answer]
    done = subprocess.run(check, input=result, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout
