"""The compiler families that can be found, identified and installed."""

from collections.abc import Mapping

from harness.toolchains.families.base import Family
from harness.toolchains.families.clang import Clang
from harness.toolchains.families.gcc import Gcc

FAMILIES: Mapping[str, Family] = {family.name: family for family in (Gcc(), Clang())}
