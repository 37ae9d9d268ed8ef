"""The fuzzer's targets, on its samples with parts of them changed."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz.targets import TARGETS
from properties.drawing import seeded

places = st.integers(0, 3000)
edits = st.tuples(places, st.integers(0, 30), st.binary(max_size=4), places, st.integers(0, 60))


@pytest.mark.parametrize("name", TARGETS)
@settings(seeded, max_examples=25)
@given(st.integers(0, 9), st.lists(edits, max_size=4))
def test_no_bytes_break_a_parser(tmp_path, name, number, edits):
    check, samples = TARGETS[name]
    data = sample = samples[number % len(samples)]
    for place, dropped, junk, source, copied in edits:
        place, copy = place % (len(data) + 1), sample[source % len(sample) :][:copied]
        data = data[:place] + junk + copy + data[place + dropped :]
    check(data, tmp_path)
