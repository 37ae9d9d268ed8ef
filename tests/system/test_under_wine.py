"""The harness in Windows Python, under Wine."""

import re

import pytest

import wine

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not wine.is_here(), reason="needs Wine on x86-64 Linux"),
]


def passes_in(*paths, **variables):
    arguments = ["-m", "pytest", "-q", "-p", "no:cacheprovider", *paths]
    done = wine.start(wine.python(), *arguments, **variables)
    assert done.returncode == 0, done.stdout
    return int(re.findall(r"(\d+) passed", done.stdout)[-1])


def test_processes_locks_and_slots():
    assert passes_in("tests/system") >= 50
