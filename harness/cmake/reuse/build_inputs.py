"""Works out which files outside a cell's directory its build read.

The evidence is ninja's commands and the launcher's scans. Only compiles, archives and links are
understood, and any other step makes the inputs unknown.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from pathlib import Path

from harness.cmake.cell_dir import CellDirectory, build_tool_path
from harness.cmake.introspect import ninja_graph
from harness.cmake.introspect.ninja_graph import OBJECT_SUFFIXES
from harness.cmake.introspect.shell_words import split_command
from harness.cmake.ninja import launchers
from harness.cmake.reuse.outside_files import FileStates, UnknownInputs, is_outside, states_after
from harness.launcher.scan import CompileInputScan
from harness.launcher.settings import is_in_cell
from harness.system.files import cache_dir
from harness.toolchains import CompilerIdentity

_CUSTOM_COMMANDS = "the build has custom commands"
_ARCHIVER = re.compile(r"(.*-)?(ar|ranlib)(-[\d.]+)?")
_HOUSEKEEPING = ("rm", "cmake_symlink_library", "cmake_symlink_executable")
_SELF_CONTAINED = (b"\x7fELF", b"!<ar")
_SHARED_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll)$")
# With these, the driver or the linker reads files that the command does not name.
_READS_MORE = re.compile(
    r"@|-T|-B|-specs|--(config|sysroot|script|ld-path|version-script)|-fprofile-(?!update)"
)


class BuildInputs:
    """The outside inputs of the steps that ninja runs for some goals."""

    def __init__(
        self, tree: CellDirectory, goals: Sequence[str], compilers: Sequence[CompilerIdentity]
    ) -> None:
        self._tree, self._goals = tree, goals
        self._compilers = {os.path.realpath(each.path): each for each in compilers}
        needed, steps = ninja_graph.ninja_inputs(tree, goals), ninja_graph.ninja_steps(tree.build)
        self._steps = [step for step in steps if step.command and step.output in needed]

    def states(
        self, load_scans: Callable[[], Mapping[str, CompileInputScan]], started: int
    ) -> FileStates:
        """Return the state of every outside file that the build depended on.

        Raise UnknownInputs if there may be others.
        """
        commands = ninja_graph.commands_for_goals(self._tree, self._goals)
        if commands != {step.command for step in self._steps}:
            raise UnknownInputs(_CUSTOM_COMMANDS)
        others = (step for step in self._steps if not step.output.endswith(OBJECT_SUFFIXES))
        paths = {p for step in others for words in _commands(step) for p in self._read_by(words)}
        return self._read_by_compiles(load_scans()) | states_after(paths, started)

    def _read_by_compiles(self, scans: Mapping[str, CompileInputScan]) -> FileStates:
        """Return the state of every outside path that a compile read or looked for."""
        read: set[tuple[str, str | None]] = set()
        launcher = launchers.launcher_command()[0]
        for step in (step for step in self._steps if step.output.endswith(OBJECT_SUFFIXES)):
            scan = scans.get(os.path.normpath(self._tree.build / step.output))
            # A command with more to it, such as clang-tidy, reads what the launcher does not see.
            is_plain = step.command.lstrip("\"'").startswith(launcher)
            if not (scan and scan.is_complete and is_plain and " && " not in step.command):
                raise UnknownInputs(f"not all the inputs of {step.output} are known")
            read.update(scan.files.items())
        states: FileStates = {}
        for path, state in read:
            if is_in_cell(path) and ".." not in path:
                continue
            local = path.replace("\0", str(self._tree.home))
            if is_outside(local, self._tree.home) and states.setdefault(local, state) != state:
                raise UnknownInputs(f"{local} changed during the build")
        return states

    def shared_libraries(self) -> set[str]:
        """Return the outside libraries that the programs were linked with, and will load."""
        links = (s for s in self._steps if not s.output.endswith(OBJECT_SUFFIXES))
        commands = (w for step in links for w in _commands(step) if self._compiler_of(w))
        paths = {path for words in commands for path in self._named_by_link(words)}
        return {path for path in paths if _SHARED_LIBRARY.search(path) and Path(path).is_file()}

    def _compiler_of(self, words: Sequence[str]) -> CompilerIdentity | None:
        return self._compilers.get(os.path.realpath(words[0]))

    def _read_by(self, words: Sequence[str]) -> Iterator[str]:
        """Yield the outside paths on which one command of a step depends."""
        program, cmake = words[0], str(build_tool_path("cmake"))
        if words == [":"] or (program == cmake and words[2] in _HOUSEKEEPING):
            return
        compiler = self._compiler_of(words)
        if not (compiler or _ARCHIVER.fullmatch(Path(program).name)):
            raise UnknownInputs(
                _CUSTOM_COMMANDS if program == "cd" else f"the build runs {program}"
            )
        pieces = _pieces(words[1:])
        if compiler and (not compiler.link_words or any(map(_READS_MORE.match, pieces))):
            raise UnknownInputs("not all the inputs of a link are known")
        own = set(self._named_by_link(words))
        defaults = self._directories(compiler.link_words or ()) if compiler else []
        defaults = [*defaults, *map(os.path.realpath, defaults)]
        inside = (self._tree.build / piece for piece in pieces if not piece.endswith(".d"))
        for path in (*own, *map(str, inside)):
            # The toolchain's own linker scripts name only its own files.
            if os.path.dirname(path) not in defaults and _may_name_other_files(path):  # noqa: PTH120
                raise UnknownInputs(f"{path} may make the linker read further files")
        for path in filter(_SHARED_LIBRARY.search, filter(os.path.isfile, own)):
            # The linker also reads the libraries that a shared one needs.
            is_known = Path(path).is_relative_to(cache_dir())
            if str(Path(path).parent) not in defaults and not is_known:
                raise UnknownInputs(f"{path} may need further libraries")
        yield from (words[0], *own)
        if compiler and compiler.link_words:
            yield from self._named_by_link([*words, *compiler.link_words])
            yield from self._linkers(words, compiler)

    def _named_by_link(self, words: Sequence[str]) -> Iterator[str]:
        """Yield the outside files that a link names, and the places where its -l flags lead."""
        pieces, compiler = _pieces(words[1:]), self._compiler_of(words)
        directories = self._directories([*words, *(compiler.link_words or () if compiler else ())])
        names = _values_of("-l", "--library", pieces)
        files = [n[1:] if n[:1] == ":" else f"lib{n}.{end}" for n in names for end in ("so", "a")]
        paths = [*pieces, *(f"{directory}/{file}" for directory in directories for file in files)]
        return (path for path in paths if is_outside(path, self._tree.home))

    def _directories(self, words: Sequence[str]) -> list[str]:
        """Return the directories in which the linker looks for libraries."""
        named = _values_of("-L", "--library-path", _pieces(words))
        # GNU ld looks in the last two by itself.
        directories = {*named, "/usr/local/lib", "/usr/local/lib64"}
        build, real = self._tree.build, os.path.realpath
        return sorted({real(build / d) if ".." in d else d.rstrip("/") for d in directories})

    def _linkers(self, words: Sequence[str], compiler: CompilerIdentity) -> Iterator[str]:
        """Yield every path at which the driver could find its linker."""
        chosen = [word.removeprefix("-fuse-ld=") for word in words if word.startswith("-fuse-ld=")]
        directories = [*os.get_exec_path(self._tree.env), compiler.path.resolve().parent]
        names = ["ld", *(f"ld.{name}" for name in chosen)]
        return (f"{directory}/{name}" for directory in directories for name in names)


def _commands(step: ninja_graph.NinjaStep) -> list[list[str]]:
    """Return the commands that a step joins with &&."""
    try:
        words = split_command(step.command)
    except ValueError:
        return [[step.command]]
    return [list(group) for is_and, group in groupby(words, "&&".__eq__) if not is_and]


def _pieces(words: Sequence[str]) -> list[str]:
    """Return the words, and the parts of those such as -Wl,-rpath,DIR that hold several."""
    return [piece for word in words for piece in re.split("[,=]", word) if piece]


def _values_of(short: str, long: str, pieces: Sequence[str]) -> set[str]:
    """Return the values of a linker's option, whether they are joined to it or follow it."""
    apart = (value for flag, value in pairwise(pieces) if flag in (short, long))
    return {*apart, *(piece[2:] for piece in pieces if piece.startswith(short) and piece[2:])}


def _may_name_other_files(path: str) -> bool:
    """Say whether the file is neither an object nor a whole library, as a linker script is."""
    with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
        return not path.endswith(OBJECT_SUFFIXES) and file.read(4) not in _SELF_CONTAINED
    return False
