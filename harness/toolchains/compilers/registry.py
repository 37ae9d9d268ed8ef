"""The compiler families that can be found, identified and installed."""

from collections.abc import Mapping

from harness.toolchains.compilers.appleclang import AppleClang
from harness.toolchains.compilers.base import CompilerFamily
from harness.toolchains.compilers.clang import Clang
from harness.toolchains.compilers.clang_cl import ClangCl
from harness.toolchains.compilers.gcc import Gcc
from harness.toolchains.compilers.icx import Icx
from harness.toolchains.compilers.mingw import Mingw
from harness.toolchains.compilers.msvc import Msvc

FAMILIES: Mapping[str, CompilerFamily] = {
    family.name: family
    for family in (Gcc(), Clang(), AppleClang(), Msvc(), ClangCl(), Mingw(), Icx())
}
