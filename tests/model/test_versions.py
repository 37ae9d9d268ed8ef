import pytest

from harness.backends.cuda_architectures import cuda_architectures
from harness.model.versions import satisfies


@pytest.mark.parametrize(
    ("version", "specifier", "expected"),
    [
        ("13.2.0", "<=13", True),
        ("13.2.0", ">13", False),
        ("13.2.0", "==13", True),
        ("13.2.0", "!=13", False),
        ("13.2.0", ">=12,<13.2", False),
        ("12.10.1", ">12.9", True),
        ("11.3.0", ">=11.4", False),
        ("11", ">=11.4", None),
        ("11", ">=11.4,<11", False),
        ("12", ">=11.4", True),
    ],
)
def test_versions_compare_at_the_precision_written(version, specifier, expected):
    assert satisfies(version, specifier) is expected


@pytest.mark.parametrize(
    ("backend", "devices"),
    [
        ("cuda-sm80", [80, 86]),
        ("cuda-sm86", [86]),
        ("cuda-sm90a", [90]),
        ("cuda-sm90a+ptx", [90]),
        ("cuda-sm100f", [100, 103]),
        ("cuda-sm75+sm90+ptx", [75, 90, 100, 103, 120]),
    ],
)
def test_which_devices_run_a_backend(backend, devices):
    built = cuda_architectures(backend)
    every = [75, 80, 86, 90, 100, 103, 120]
    assert [device for device in every if any(a.runs_on(device) for a in built)] == devices
