"""The compiler families that can be found, identified and installed."""

from collections.abc import Mapping

from harness.toolchains.families.appleclang import AppleClang
from harness.toolchains.families.base import Family
from harness.toolchains.families.clang import Clang
from harness.toolchains.families.clang_cl import ClangCl
from harness.toolchains.families.gcc import Gcc
from harness.toolchains.families.icx import Icx
from harness.toolchains.families.mingw import Mingw
from harness.toolchains.families.msvc import Msvc

FAMILIES: Mapping[str, Family] = {
    family.name: family
    for family in (Gcc(), Clang(), AppleClang(), Msvc(), ClangCl(), Mingw(), Icx())
}
