"""Plants a slowdown in a history of 200 commits, and counts the builds that `--bisect` needs.

Every commit changes the program, so each step of the search has to be timed.
"""

import argparse
import random
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import verdicts

COMMITS = 200


def trial(scratch: Path, percent: int) -> None:
    """Makes a history whose benchmarks do more work from a random commit on, and bisects it."""
    source, log, planted = scratch / "source", scratch / "builds", random.randint(1, COMMITS)

    def variant(number: int) -> str:
        sizes = {name: random.randrange(2, 8192) for name in ("data", "code")}
        return verdicts.HOST_VARIANT.format(percent=percent if number >= planted else 100, **sizes)

    def git(*words: str) -> str:
        identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
        return subprocess.check_output(["git", *identity, *words], cwd=source, text=True).strip()

    counting = f"add_custom_command(TARGET bench POST_BUILD COMMAND echo built >> {log})\n"
    files = {"CMakeLists.txt": verdicts.HOST_CMAKE + counting, "bench.cpp": verdicts.HOST_SOURCE}
    verdicts.commit(scratch, verdicts.HOST_MATRIX, files | {"variant.cpp": variant(0)})
    for number in range(1, COMMITS + 1):
        (source / "variant.cpp").write_text(last := variant(number))
        git("commit", "-qam", f"Commit {number}")
    started, culprit = time.monotonic(), git("rev-parse", f"HEAD~{COMMITS - planted}")
    rows = verdicts.compare(scratch, last, ["--base", f"HEAD~{COMMITS}", "--bisect"])
    found = [row for row in rows if (row["origin"] or {}).get("first_bad_commit") == culprit]
    print(
        f"commit {planted}: named for {len(found)} of {len(rows)} benchmarks, in "
        f"{len(log.read_text().split())} builds and {time.monotonic() - started:.0f} s",
        flush=True,
    )
    for row in (row for row in rows if row not in found):
        print(f"  {row['name']} is {row['verdict']}: {row['origin']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--percent", type=int, default=115, help="the work after the commit")
    options = parser.parse_args()
    for _ in range(options.trials):
        with tempfile.TemporaryDirectory() as scratch:
            trial(Path(scratch), options.percent)


if __name__ == "__main__":
    main()
