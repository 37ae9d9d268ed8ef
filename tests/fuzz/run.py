"""Fuzzes one target with atheris: `python -m fuzz.run TARGET [libFuzzer's flags]`, in tests/.

Given a file that it saved, it tries that input alone.
"""

import random
import sys
import tempfile
import time
import zlib
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["harness"]):
    from fuzz.targets import TARGETS

# No coverage leads to an input that is merely slow, so some have a few of their bytes repeated.
_STRETCHED_ONE_IN = 40
_STRETCHED_BYTES = 100_000
_SLOW_SECONDS = 1.0


def stretched(data):
    """By the input alone, so that a saved one does the same again."""
    dice = random.Random(zlib.crc32(data))
    if not data or dice.randrange(_STRETCHED_ONE_IN):
        return None
    start = dice.randrange(len(data))
    unit = data[start : start + dice.choice([1, 1, 2, 3, 5, 8, 13, 21])]
    return data[:start], unit, data[start + len(unit) :]


def main(name, *flags):
    check, samples = TARGETS[name]
    with tempfile.TemporaryDirectory() as scratch:
        directory, corpus = Path(scratch), Path(scratch, "corpus")
        corpus.mkdir()
        for number, sample in enumerate(samples):
            (corpus / str(number)).write_bytes(sample)

        def one(data):
            check(data, directory)
            if parts := stretched(data):
                head, unit, tail = parts
                started = time.process_time()
                check(head + unit * (_STRETCHED_BYTES // len(unit)) + tail, directory)
                assert time.process_time() - started < _SLOW_SECONDS, f"slow on {parts}"

        inputs = [str(corpus)] if all(flag.startswith("-") for flag in flags) else []
        atheris.Setup([name, "-timeout=60", "-print_final_stats=1", *flags, *inputs], one)
        atheris.Fuzz()


if __name__ == "__main__":
    if not sys.argv[1:]:
        print(*TARGETS)
    elif sys.argv[1] in TARGETS:
        main(*sys.argv[1:])
    else:
        sys.exit(f"There is no target {sys.argv[1]}. Choose among: {', '.join(TARGETS)}.")
