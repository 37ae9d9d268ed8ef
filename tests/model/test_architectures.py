import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import HarnessError, match_architectures
from harness.backends.cuda_architectures import (
    CudaArchitecture,
    as_backend,
    best_for,
    merged,
    read_cuda_architectures,
)
from support import ROOT

seeded = settings(derandomize=True, deadline=None, database=None)
capabilities = st.sampled_from([70, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121])
plain = st.builds(CudaArchitecture, number=capabilities)
architecture = st.builds(
    CudaArchitecture, number=capabilities, suffix=st.sampled_from(["", "a", "f"]), ptx=st.booleans()
)
lists = st.lists(architecture, min_size=1).map(merged)


def torch(architectures):
    return [each.for_torch for each in architectures]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("90", "9.0"),
        ("9.0a", "9.0a"),
        ("SM_90", "9.0"),
        ("9.0+PTX", "9.0+PTX"),
        ("90-real", "9.0"),
        ("100f-virtual", "10.0f+PTX"),
        ("12.0;8.0 8.6,80", "8.0 8.6 12.0"),
        ("cuda-sm80+sm90+ptx", "8.0 9.0+PTX"),
        ("-gencode arch=compute_80,code=sm_86", "8.6"),
        ("-gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_90,code=compute_90", "9.0+PTX"),
        ('"--generate-code=arch=compute_90a,code=[compute_90a,sm_90a]"', "9.0a+PTX"),
        ("-arch=sm_80", "8.0+PTX"),
        ("--cuda-gpu-arch=sm_80", "8.0"),
        ("native;75", "7.5 8.9"),
        ("-arch=native", "8.9"),
    ],
)
def test_usual_spellings(text, expected):
    assert torch(read_cuda_architectures(text, native=[89])) == expected.split()


@pytest.mark.parametrize("word", ["9", "hopper", "9.0b", "9.0.1", "12", "1000", "native"])
def test_a_word_that_is_no_architecture_is_named(word):
    with pytest.raises(HarnessError, match=f"'{word}'"):
        match_architectures(["8.0"], [word])


@seeded
@given(lists)
def test_what_is_written_reads_back(architectures):
    assert read_cuda_architectures(";".join(torch(architectures))) == architectures
    assert read_cuda_architectures(as_backend(architectures)) == architectures
    for_cmake = [each.for_cmake for each in architectures]
    assert [each.name for each in read_cuda_architectures(";".join(for_cmake))] == [
        a.name for a in architectures
    ]
    assert ["-real" not in word for word in for_cmake] == [a.ptx for a in architectures]


@seeded
@given(st.text())
def test_any_text_is_read_or_refused(text):
    try:
        found = read_cuda_architectures(text)
    except ValueError as error:
        assert "'" in str(error)
    else:
        assert found == merged(found)


@pytest.mark.parametrize(
    ("built", "runs", "does_not"),
    [
        ("80", [80, 86, 89], [75, 90]),
        ("80+ptx", [80, 90, 120], [75]),
        ("90a+ptx", [90], [89, 100]),
        ("100f+ptx", [100, 103], [90, 120]),
        ("103", [103], [100]),
    ],
)
def test_which_devices_run_a_build(built, runs, does_not):
    (only,) = read_cuda_architectures(built)
    assert [each for each in runs + does_not if only.runs_on(each)] == runs


@seeded
@given(lists, plain)
def test_a_match_runs_on_the_device_and_is_found_whenever_one_does(supported, request):
    supported = [each for each in supported if not (each.suffix == "f" and each.ptx)]
    runnable = [each for each in supported if each.runs_on(request.number)]
    best = best_for(request, supported)
    assert (best in runnable) if runnable else best is None
    assert all(each.number <= best.number for each in runnable)


@seeded
@given(lists, lists, st.randoms())
def test_matching_is_by_request_and_heeds_no_order(supported, requested, random):
    supported, requested = torch(supported), torch(requested)
    built = match_architectures(supported, requested)
    one_by_one = {name for each in requested for name in match_architectures(supported, each)}
    assert built == [name for name in supported if name in one_by_one]
    assert match_architectures(supported, built) == match_architectures(built, built)
    random.shuffle(supported)
    assert match_architectures(supported * 2, reversed(requested)) == built


def test_a_special_variant_serves_only_its_own_version():
    assert match_architectures("8.0 9.0 9.0a", [86, 90]) == ["8.0", "9.0a"]
    assert match_architectures("10.0 10.0a", "10.3") == ["10.0"]
    assert match_architectures("10.0a 10.0f", "10.0f") == ["10.0f"]
    assert match_architectures("gfx90a gfx942 9.0", "gfx942 gfx950") == ["gfx942"]


def test_the_specimen_rows():
    file = ROOT.parent / "shared/specimens/archs.json"
    if not file.exists():
        pytest.skip(f"{file} is absent")
    for row in json.loads(file.read_text()):
        assert match_architectures(row["supported"], row["requested"]) == row["built"], row
