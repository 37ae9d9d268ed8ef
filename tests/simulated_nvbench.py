"""A stand-in for an NVBench program, which cannot even list its benchmarks without a GPU.

Its first argument is `old` or `new`. Like the real one, it refuses what it does not know.
"""

import fcntl
import json
import os
import re
import sys
from itertools import product

side, *arguments = sys.argv[1:]
BENCHMARKS = {
    "sum": {
        "T": ("type", "", ["I32", "pair<int, int>"]),
        "N": ("int64", "pow2", ["10", "20"]),
    },
    "kinds": {"Kind": ("string", "", ["a::b", "skips", "throws"])},
    "left_out": {},
}


def listed_axis(name, kind, flags, values):
    return {
        "name": name,
        "type": kind,
        "flags": flags,
        "values": [{"input_string": v} for v in values],
    }


def state(values):
    is_new, texts = side == "new", [*values.values()]
    reason = (
        "not here" if "skips" in texts else is_new and "throws" in texts and "Unexpected error: x"
    )
    seconds = 2e-3 if is_new and texts in (["pair<int, int>", "4"], ["a::b"]) else 1e-3
    means = {"nv/cold/time/cpu/mean": 9, "nv/cold/time/gpu/mean": seconds}
    summaries = [
        {"tag": tag, "data": [{"name": "value", "type": "float64", "value": str(mean)}]}
        for tag, mean in means.items()
    ]
    return {
        "axis_values": [{"name": name, "value": value} for name, value in values.items()],
        "summaries": None if reason else summaries,
        "is_skipped": bool(reason),
        "skip_reason": reason,
    }


if not os.getenv("CUDA_VISIBLE_DEVICES"):
    sys.exit("cudaErrorNoDevice")
with open(os.environ["GPU_LOCK"]) as lock:  # noqa: PTH123
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        pass
    else:
        sys.exit("the GPU is not locked")
if arguments == ["--help"]:
    print("* `--timeout <seconds>`")
elif arguments == ["--jsonlist-benches"]:
    listing = [
        {"name": name, "index": index, "axes": [listed_axis(a, *axes[a]) for a in axes]}
        for index, (name, axes) in enumerate(BENCHMARKS.items())
    ]
    print(json.dumps({"benchmarks": listing}, indent=2))
else:
    chosen = []
    for flag, value in zip(arguments[::2], arguments[1::2], strict=True):
        if flag == "--benchmark":
            axes = [*BENCHMARKS.values()][int(value)]
            chosen.append({name: axis[2] for name, axis in axes.items()})
        elif flag == "--axis":
            name, flags, values = re.fullmatch(r"(\w+)(?:\[(\w+)\])?=\[?(.*?)\]?", value).groups("")
            assert flags == axes[name][1]
            assert "," in values or ":" not in values
            chosen[-1][name] = values.split(",")
        elif flag == "--json":
            report = value
        else:
            assert flag == "--timeout"
    results = [
        {"states": [state(dict(zip(axes, each, strict=True))) for each in product(*axes.values())]}
        for axes in chosen
    ]
    with open(report, "w") as file:  # noqa: PTH123
        json.dump({"benchmarks": results}, file)
