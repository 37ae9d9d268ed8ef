"""The test frameworks that are recognised in a program."""

from harness.testing.frameworks.base import CppTestFramework
from harness.testing.frameworks.boost.adapter import BoostTest
from harness.testing.frameworks.catch2 import Catch2, Catch2Version2
from harness.testing.frameworks.doctest import Doctest
from harness.testing.frameworks.gtest.adapter import GoogleTest

# A binary of another framework may link GoogleTest for its mocks.
FRAMEWORKS: tuple[CppTestFramework, ...] = (
    Catch2Version2(),
    Catch2(),
    Doctest(),
    BoostTest(),
    GoogleTest(),
)
