"""The journal, and lists of architectures. tests/model has the properties of matching those."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import HarnessError
from harness.backends.cuda_architectures import CudaArchitecture, merged, read_cuda_architectures
from harness.results.journal import read_run
from harness.results.run_dir import JOURNAL
from properties import writers
from properties.drawing import cases, fates_of, mixed, seeded

cells = st.lists(cases(mixed("S.A", "\n", '"'), prints=st.just(b"")), min_size=1, max_size=3)


def journal(cells):
    return msgspec.json.Encoder().encode_lines(writers.run_events(cells))


def opened(directory, data):
    (directory / JOURNAL).write_bytes(data)
    return read_run(directory)


def verdicts(cell):
    return {test.case: test.verdict for test in cell.tests}


@seeded
@given(cells)
def test_a_journal_reads_back(tmp_path, cells):
    run = opened(tmp_path, journal(cells))
    assert [verdicts(cell) for cell in run.cells] == [fates_of(cases) for cases in cells]
    assert run.exit_code == any(case.fate == "failed" for cases in cells for case in cases)


@seeded
@given(cells, st.integers(0, 10_000))
def test_a_journal_cut_at_any_byte_keeps_what_finished_and_is_never_green(tmp_path, cells, cut):
    whole = journal(cells)
    kept = whole[: cut % len(whole)]
    if b"\n" not in kept:
        with pytest.raises(HarnessError):
            opened(tmp_path, kept)
        return
    run = opened(tmp_path, kept)
    assert run.exit_code == 130
    finished = kept.rpartition(b"\n")[0].count(b'{"event":"CasesFinished"')
    found = [(test.case, test.verdict) for cell in run.cells for test in cell.tests]
    assert found[:finished] == [(c.name, c.fate) for cases in cells for c in cases][:finished]
    assert all(verdict == "not-run" for _, verdict in found[finished:])


@seeded
@given(cells, st.integers(0, 10_000), st.binary(min_size=1, max_size=3))
def test_damage_never_turns_a_red_journal_green(tmp_path, cells, place, junk):
    cells[0].append(writers.Case("fails", "failed"))
    whole = journal(cells)
    place %= len(whole)
    try:
        assert opened(tmp_path, whole[:place] + junk + whole[place + len(junk) :]).exit_code
    except HarnessError as error:
        assert JOURNAL in str(error)


SPELLINGS = {
    False: [
        "{n}",
        "sm_{n}",
        "SM{n}",
        "{n}-real",
        "{dotted}",
        "-gencode arch=compute_50,code=sm_{n}",
    ],
    True: ["{dotted}+PTX", "compute_{n}", "{n}-virtual", "-arch=sm_{n}", "sm{n}+ptx"],
}
architectures = st.builds(
    CudaArchitecture,
    number=st.sampled_from([50, 75, 80, 89, 90, 100, 103, 121]),
    suffix=st.sampled_from(["", "a", "f"]),
    ptx=st.booleans(),
)


@seeded
@given(st.lists(architectures, max_size=5), st.data())
def test_architectures_read_back_in_any_mix_of_spellings(architectures, data):
    text = ""
    for each in architectures:
        form = data.draw(st.sampled_from(SPELLINGS[each.ptx]))
        text += form.format(n=each.name, dotted=each.for_torch.removesuffix("+PTX"))
        text += data.draw(st.sampled_from([" ", ";", ", ", "\n"]))
    assert read_cuda_architectures(text) == merged(architectures)
