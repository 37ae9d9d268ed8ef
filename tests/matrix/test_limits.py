import subprocess

import pytest

from harness.matrix.axes import LONGEST_ID, MOST_AXES, MOST_CELLS
from harness.matrix.config.toml_file import DEEPEST, MOST_MEBIBYTES
from support import HARNESS, ROOT, needs_linux

TEN = list(range(10))


def cap_memory():
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (300 * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def refusal(file):
    command = [*HARNESS, "plan", "--offline", file]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap_memory)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr[-2000:]
    assert str(file) in done.stderr
    return done.stderr


PAST = {
    "cells": (
        "[axes]\n" + "".join(f"a{n} = {TEN}\n" for n in range(12)),
        "1,000,000,000,000 cells",
    ),
    "axes": ("[axes]\n" + "".join(f"a{n} = 1\n" for n in range(50_000)), "50000 axes"),
    "id": (f"[axes]\na = {[*range(10_000)]}\nb = '{'x' * 500_000}'", "200 bytes"),
    "lists": ("targets = " + "[" * 400_000 + "]" * 400_000, "16 levels"),
    "tables": ("defines = " + "{a=" * 200_000 + "1" + "}" * 200_000, "16 levels"),
    "key": ("a." * 400_000 + "a = 1", "16 levels"),
    "header": ("[" + "'a' . " * 100_000 + "a]", "16 levels"),
    "number": ("format = 0x" + "f" * 500_000, "too long"),
    "quotes": ('a = "' + '\\"' * 400_000, "not valid TOML"),
}


@needs_linux("a cap on the address space")
@pytest.mark.parametrize("name", PAST)
def test_past_a_limit_the_refusal_takes_little_memory(matrix_file, name):
    text, said = PAST[name]
    assert said in refusal(matrix_file(text))


@needs_linux("a cap on the address space")
def test_a_huge_file_is_not_read(matrix_file):
    with (file := matrix_file()).open("ab") as opened:
        opened.truncate(2**32)
    assert "over the limit of 1 MiB" in refusal(file)


def test_brackets_and_dots_in_strings_and_comments_are_not_nesting(load):
    noise = "[{a.b" * 40
    strings = f'''['{noise}', "\\"{noise}", """\n"{noise}"""", \'\'\'{noise}\n'{noise}\'\'\']'''
    matrix = load(f"# {noise}\ndefines.A = {strings}")
    assert matrix.overrides[0].defines["A"].count(noise) == 5


def test_the_manual_states_the_limits():
    page = (ROOT / "docs/matrix.md").read_text("utf-8")
    stated = [f"{MOST_CELLS:,}", MOST_AXES, f"{LONGEST_ID} bytes", f"{DEEPEST} levels"]
    assert all(f"| {each}" in page for each in [*stated, f"{MOST_MEBIBYTES} MiB"])
