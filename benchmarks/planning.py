"""Times the plan of 10,000 cells, beside nox listing as many parametrised sessions.

nox only multiplies the axes out. The harness also applies the rules and asks the toolchains.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.timing import ROOT, settle, timed

AXES = {
    "compiler": [
        *("gcc11", "gcc12", "gcc13", "gcc14", "gcc15"),
        *("clang17", "clang18", "clang19", "clang21", "msvc"),
    ],
    "std": ["14", "17", "20", "23", "max"],
    "backend": ["cpu", "cuda-sm70", "cuda-sm80", "cuda-sm90a", "cuda-sm100+sm120+ptx"],
    "config": ["Release", "Debug", "RelWithDebInfo", "MinSizeRel"],
    "sanitizer": ["none", "address", "undefined", "thread", "leak"],
    "linkage": ["static", "shared"],
}
RULES = """
[[exclude]]
when = { compiler = "clang<18", std = ">=23" }
[[exclude]]
when = { backend = "cuda-*", sanitizer = "thread" }
[[exclude]]
when = { compiler = "gcc<12", config = "MinSizeRel", linkage = "static" }
[[override]]
when = { backend = "cuda-*" }
defines = { USE_CUDA = true }
[[override]]
when = { linkage = "shared" }
defines = { BUILD_SHARED_LIBS = true }
[[override]]
when = { config = "Release", compiler = "gcc>=13" }
options = { lto = true, warnings_as_errors = true }
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    settle(2)
    with tempfile.TemporaryDirectory() as name:
        matrix, noxfile = Path(name, "matrix.toml"), Path(name, "noxfile.py")
        axes = "".join(f"{axis} = {values}\n" for axis, values in AXES.items())
        source = json.dumps(str(ROOT / "examples/fuser"))
        matrix.write_text(f"[project]\nsource = {source}\n[axes]\n{axes}{RULES}")
        marks = "".join(f"@nox.parametrize({axis!r}, {values})\n" for axis, values in AXES.items())
        noxfile.write_text(
            f"import nox\n@nox.session\n{marks}def cell(s, {', '.join(AXES)}): ...\n"
        )
        plan: list[str | Path] = [sys.executable, "-m", "harness", "plan", matrix]
        commands: dict[str, list[str | Path]] = {
            "nox -l": [sys.executable, "-m", "nox", "-f", noxfile, "-l"],
            "harness plan --json": [*plan, "--json"],
            "harness plan": plan,
            "harness plan --pairwise": [*plan, "--pairwise"],
        }
        # The first plan asks each toolchain, and conda-forge, what the cache then keeps.
        cells = json.loads(subprocess.check_output([*plan, "--json"]))["cells"]
        print(f"{len(cells)} cells: {dict(Counter(cell['status'] for cell in cells))}")
        runs = [{label: timed(c).seconds for label, c in commands.items()} for _ in range(rounds)]
    medians = {label: statistics.median(run[label] for run in runs) for label in commands}
    for label, seconds in medians.items():
        print(f"{label:26}{seconds:6.2f} s {seconds / medians['nox -l']:6.2f} of nox")


if __name__ == "__main__":
    main()
