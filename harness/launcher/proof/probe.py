"""Compiles a source with its path hidden, as far as the intermediate code, and judges that code.

Whatever needs the path's characters as constants fails to compile. Whatever an optimiser could
fold is still there as a read.
"""

import os
import tempfile

from harness.launcher import child, preprocess
from harness.launcher.command import CompilerInvocation
from harness.launcher.proof.gimple import read_gimple
from harness.launcher.proof.llvm_ir import read_llvm_ir
from harness.launcher.proof.opaque_path import with_opaque_path
from harness.launcher.proof.path_flow import PathFlow, PathIsReadError
from harness.launcher.proof.unit import IntermediateUnit
from harness.launcher.settings import GNU

_INCLUDES = ("-include", "-imacros", "-include-pch")
_EITHER = ("-S", "-w", "-g0", "-fno-sanitize=all", "-fno-openmp")
# With optimisation on, the code has the bodies that are only there to be inlined.
_CLANG = (
    "-O1",
    "-emit-llvm",
    "-fno-lto",
    "-fdiscard-value-names",
    "-Xclang",
    "-disable-llvm-passes",
)
# With -flto, gcc stops before it generates code.
_GCC = ("-Og", "-flto", "-fno-fat-lto-objects", "-fdisable-ipa-opt_local_passes")


def characters_that_matter(command: CompilerInvocation) -> bytes | None:
    """Return the characters on whose places in the path the object may depend.

    Return None if it may depend on more, or if the compiler does not show that it does not.
    """
    try:
        if not (unit := _intermediate_code(command)):
            return None
        # A path that is used as a format is printed directly only if it has no percent sign.
        return bytes(sorted({*b"%", *PathFlow(unit).sought_characters()}))
    except (PathIsReadError, OSError, ValueError, LookupError, RecursionError):
        return None


def _intermediate_code(command: CompilerInvocation) -> IntermediateUnit | None:
    passes = preprocess.passes(command) if command.dialect == GNU else []
    if len(passes) != 1 or not (language := _language(passes[0].messages)):
        return None
    is_clang, home = passes[0].is_clang, os.fsencode(command.settings.home)
    if not (code := with_opaque_path(passes[0].text, home, is_clang=is_clang)):
        return None
    words = [command.words[0], *_flags(command, next(iter(passes[0].files))), *_EITHER]
    with tempfile.TemporaryDirectory() as directory:
        source, output, symbols, bodies = (os.path.join(directory, name) for name in "abcd")
        with open(source, "wb") as file:
            file.write(code)
        dumps = [f"-fdump-ipa-visibility={symbols}", f"-fdump-tree-ssa-asmname-uid={bodies}"]
        words += [*(_CLANG if is_clang else (*_GCC, *dumps)), "-x", language, source, "-o", output]
        if child.capture(words)[0]:
            return None
        if is_clang:
            return read_llvm_ir(_text_of(output))
        # gcc writes no dump of the code if there is no function.
        return read_gimple(_text_of(symbols), _text_of(bodies) if os.path.exists(bodies) else "")


def _language(messages: bytes) -> str | None:
    """Return the name of preprocessed C or C++, if the verbose driver says that it was one."""
    if b"cc1plus " in messages or b" -x c++ " in messages:
        return "c++-cpp-output"
    return "cpp-output" if b"/cc1 " in messages or b" -x c " in messages else None


def _flags(command: CompilerInvocation, source: str) -> list[str]:
    """Return the command's flags, without its source and the headers that the code has already."""
    kept: list[str] = []
    remaining = iter(command.flags)
    for flag in remaining:
        if flag in _INCLUDES:
            if next(remaining, "") == "-Xclang":
                next(remaining, "")
                del kept[-1:]
        elif flag != source:
            kept.append(flag)
    return kept


def _text_of(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()
