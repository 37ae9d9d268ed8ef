#!/usr/bin/env python3
"""C-Vise's interestingness test: exits with 0 if the source in the working directory still fails.

The conditions of that failure are in interesting.json, beside this file.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path


def main() -> bool:
    wanted = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    env = {**os.environ, **wanted["env"]}

    def compiled(command: list[str]) -> tuple[int, str]:
        done = subprocess.run(command, env=env, capture_output=True, check=False)
        return done.returncode, (done.stdout + done.stderr).decode(errors="replace")

    code, output = compiled(wanted["fails"])
    found = [re.search(pattern, output) for pattern in wanted["says"]]
    if code != wanted["status"] or not all(found):
        return False
    # Reject an earlier error, because a compiler may do anything after one.
    before = output[: output.rfind("\n", 0, found[0].start()) + 1] if found and found[0] else output
    if re.search(r"(?m)^\S.*\berror( #\S+)? *:", before):
        return False
    return not wanted["passes"] or compiled(wanted["passes"])[0] == 0


if __name__ == "__main__":
    sys.exit(not main())
