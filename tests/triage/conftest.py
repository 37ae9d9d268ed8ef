import pytest


@pytest.fixture
def compilers(gcc, clang):
    """Installs what `BOTH` names, since most triage here is offline."""
