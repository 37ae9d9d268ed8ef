"""A stand-in for compute-sanitizer, which replays the reports in fixtures/device_faults/recorded.

A program launches a kernel by running `$SIMULATED_LAUNCH NAME`. That writes the report in
TOOL-NAME.log if there is one, and fails if the real tool would have destroyed the context.
Like the real tool, this waits for every descendant, and exits with 0 if it saw no CUDA call.
"""

import os
import subprocess
import sys
from pathlib import Path

RECORDED = Path(__file__).with_name("fixtures") / "device_faults" / "recorded"
REFUSAL = 'Error: Device not supported. Please refer to the "Supported Devices" section'


def say(log, *lines):
    with open(log or sys.stdout.fileno(), "a", closefd=bool(log)) as file:
        file.write("".join(f"========= {line}\n" for line in lines))


def launch(tool, log, kernel):
    Path(os.environ["SCRIPTS"], f"attached-{os.environ['SIMULATED_SESSION']}").touch()
    if os.getenv("SIMULATED_REFUSAL"):
        say(log, REFUSAL, "")
        return 1
    if not (file := RECORDED / f"{tool}-{kernel}.log").exists():
        return 0
    lines = [line[10:] for line in file.read_text().splitlines()[1:]]
    say(log, *(line for line in lines if not ("SUMMARY" in line or line.startswith("Target"))))
    return int(tool in ("memcheck", "synccheck"))


def check(words):
    options = {}
    while words[0].startswith("-"):
        name, _, value = words.pop(0).partition("=")
        if name in options:
            sys.exit(f"option '{name}' cannot be specified more than once")
        options[name] = value or words.pop(0)
    with Path(os.environ["SCRIPTS"], "sessions").open("a") as sessions:
        sessions.write(" ".join(f"{name}={value}" for name, value in options.items()) + "\n")
    tool, log = options.get("--tool", "memcheck"), options.get("--log-file", "")
    say(log, "COMPUTE-SANITIZER")
    own = {"SIMULATED_SESSION": str(os.getpid())}
    own["SIMULATED_LAUNCH"] = f"{sys.executable} -IS {__file__} launch {tool} ={log}"
    reader, writer = os.pipe()
    status = subprocess.call(words, env=os.environ | own, pass_fds=[writer])
    os.close(writer)
    os.read(reader, 1)
    if not Path(os.environ["SCRIPTS"], f"attached-{os.getpid()}").exists():
        say(log, "Target application terminated before first instrumented API call")
        return 0
    text = Path(log).read_text() if log else ""
    say(log, f"ERROR SUMMARY: {text.count('========= ' + chr(10))} errors")
    return status


if sys.argv[1] == "--version":
    print(f"Version {os.getenv('SIMULATED_VERSION', '')} (public-release)")
elif sys.argv[1] == "--help":
    print("--strip-paths arg (=yes)")
elif sys.argv[1] == "launch":
    sys.exit(launch(sys.argv[2], sys.argv[3][1:], sys.argv[4]))
else:
    sys.exit(check(sys.argv[1:]))
