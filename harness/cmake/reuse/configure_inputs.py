"""Works out which paths outside a cell's directory CMake read.

The evidence is CMake's trace and its log of searches. Only the commands named here are understood,
and any other makes the inputs unknown.
"""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path

import msgspec

from harness.cmake.analysis.scan import CMakeProjectScan
from harness.cmake.cell_dir import CMAKE_SCRIPTS, CellDirectory, build_tool_path, cmake_root_dir
from harness.cmake.reuse import environment
from harness.cmake.reuse.outside_files import UnknownInputs, is_outside, with_listing
from harness.cmake.workspace.snapshot import SourceSnapshot

_LARGEST_TRACE = 100 * 2**20
# Their arguments may name files, but CMake does not look at those.
_IGNORES_PATHS = re.compile(
    r"add_test|set_tests_properties|message|install|function|macro|return|break|continue|unset"
    r"|cmake_(minimum_required|policy|parse_arguments)|enable_testing|mark_as_advanced|math|option"
    r"|block|foreach|include_guard|define_property|variable_watch|else"
    r"|get_((cmake|directory|target|source_file|test)_)?property"
    r"|end(if|foreach|while|function|macro|block)"
)
# These only keep a path, which CMake may check for later.
_STORES_PATHS = re.compile(
    r"set|list|string|cmake_path|cmake_language|separate_arguments|project|enable_language|export"
    r"|set_property|set_(target|directory|source_files)_properties|target_\w+"
    r"|add_(library|executable|dependencies|definitions|(compile|link|custom)_\w+)"
    r"|(include|link)_directories|link_libraries|source_group"
    r"|remove_definitions|include_regular_expression|create_test_sourcelist"
)
_READS_PATHS = re.compile(
    r"if|elseif|while|include|configure_file|get_filename_component|aux_source_directory"
    r"|add_subdirectory|file|find_(package|file|library|path|program)"
)
_FILE_READS = re.compile(r"READ|STRINGS|SIZE|MD5|SHA\w+|GLOB|REAL_PATH|RELATIVE_PATH|TO_\w+_PATH")
_UNREPEATABLE = {
    "file": {"DOWNLOAD", "UPLOAD", "TIMESTAMP", "GET_RUNTIME_DEPENDENCIES"},
    "string": {"TIMESTAMP", "RANDOM"},
    **{name: {"IS_NEWER_THAN"} for name in ("if", "elseif", "while")},
    **{name: {"PROGRAM"} for name in ("get_filename_component", "separate_arguments")},
}
# These modules of CMake's ask only the toolchain, which has an identity of its own, or gather
# facts for a dashboard.
_TOOLCHAIN_MODULES = re.compile(
    r"(Compiler|Platform|Linker)/.*|CTest(Targets)?\.cmake"
    r"|(Internal/)?CMake(Determine|Test|FindBinUtils|Compiler|CUDA|NVCC|Parse)\w*\.cmake"
)
_TOOLCHAIN_CHECKS = ("/FindThreads.cmake", "/Internal/CheckCompilerFlag.cmake")
_RUNS_PROGRAMS = re.compile(
    r"^(execute_process|fetchcontent_\w+|try_run)\(|^find_package\((Python|PkgConfig|Torch|MPI)"
)
_EVENT = re.compile(r'^    kind: "', re.MULTILINE)
_QUOTED = re.compile(r'^ +(?:- |\w+: )("(?:/|[A-Za-z]:).*")$', re.MULTILINE)
_PACKAGE_FILE = re.compile(r'(?m)^ +filename: "(.*?)(?:Config\.cmake|-config\.cmake|\.cps)"')
_ON_THE_WAY_TO_PACKAGES = r"lib(x?32|64)?|share|cmake|cps|\w+-\w+-\w+(-\w+)?"
_DEEPEST_PACKAGE = 5


class _CMakeTraceLine(msgspec.Struct, gc=False):
    """One line of CMake's JSON trace."""

    cmd: str = ""
    args: list[str] = []
    file: str = ""
    global_frame: int = 0


def is_worth_tracing(scan: CMakeProjectScan) -> bool:
    """Say whether the inputs may turn out to be known. Tracing slows CMake by a fifth."""
    always = (call for call in scan.calls if not (call.conditions or call.in_function))
    return not any(_RUNS_PROGRAMS.match(f"{call.name}({call.text}") for call in always)


def trace_flags(trace: Path) -> list[str]:
    """Return the flags that make CMake write its trace to this file."""
    quiet = CMAKE_SCRIPTS / "quiet_trace.cmake"
    return [f"-C{quiet}", "--trace-expand", "--trace-format=json-v1", f"--trace-redirect={trace}"]


def paths_read_by_cmake(
    tree: CellDirectory, trace: Path, defines: Mapping[str, str], sources: SourceSnapshot
) -> set[str]:
    """Return every outside path on which the configure depended, or raise UnknownInputs."""
    try:
        if trace.stat().st_size > _LARGEST_TRACE:
            raise UnknownInputs("CMake's trace is too long")
        commands = msgspec.json.Decoder(_CMakeTraceLine).decode_lines(trace.read_bytes())[1:]
        log = (tree.build / "CMakeFiles/CMakeConfigureLog.yaml").read_text("utf-8")
    except (OSError, ValueError):
        raise UnknownInputs("CMake's trace cannot be read") from None
    if any(map(defines.get, ("CMAKE_SYSROOT", "CMAKE_FIND_ROOT_PATH"))):
        raise UnknownInputs("CMake searches under another root")
    reader = _CMakeTraceReader(tree.home)
    for command in commands:
        reader.read(command)
    _check_variables(reader, sources)
    searched = _searched(log, reader.searches)
    named = {*reader.paths, *reader.scripts, *searched, *_items(defines.values())}
    # A prefix that does not exist is not among the places that CMake says it has searched.
    listed = (each for value in tree.env.values() for each in value.split(os.pathsep))
    absent = (path for path in listed if not os.path.lexists(path))
    paths = (*named, *absent, str(build_tool_path("cmake")), str(build_tool_path("ninja")))
    return {with_listing(path) for path in paths if is_outside(path, tree.home)}


class _CMakeTraceReader:
    """A reader that collects paths and searches from CMake's trace, one command at a time."""

    def __init__(self, home: Path) -> None:
        self.paths: set[str] = set()
        self.scripts: set[str] = set()
        """These files were run, not counting CMake's own modules."""
        self.templates: set[str] = set()
        self.texts: list[str] = []
        """These arguments may name an environment variable."""
        self.searches: Counter[str] = Counter()
        """This counts the find commands for each result variable."""
        self._home = home
        self._modules = f"{cmake_root_dir().as_posix()}/Modules/"
        self._defined: set[str] = set()
        self._callers: dict[int, str] = {}

    def read(self, command: _CMakeTraceLine) -> None:
        """Take in one command. Raise UnknownInputs if there is no knowing what it read."""
        name, words = command.cmd.lower(), command.args
        self._callers[command.global_frame] = command.file
        is_module = command.file.startswith(self._modules)
        if name in ("function", "macro"):
            self._defined.add(words[0].lower())
        if is_module and _TOOLCHAIN_MODULES.fullmatch(command.file, len(self._modules)):
            return
        if not is_module:
            self.scripts.add(command.file)
        if odd := _UNREPEATABLE.get(name, set()).intersection(words):
            raise UnknownInputs(f"the project calls {name}({min(odd)})")
        if _READS_PATHS.fullmatch(name):
            self._read_paths(name, words)
        elif _IGNORES_PATHS.fullmatch(name):
            return
        elif _STORES_PATHS.fullmatch(name):
            self.texts += words if name in ("string", "cmake_language") else ()
            self.paths.update(() if is_module else _items(words))
            if {"CMAKE_SYSROOT", "CMAKE_FIND_ROOT_PATH"}.intersection(words[:2]) and not is_module:
                raise UnknownInputs("CMake searches under another root")
        elif name not in self._defined and not self._is_a_toolchain_check(name, command):
            raise UnknownInputs(f"the project calls {name}()")

    def _is_a_toolchain_check(self, name: str, command: _CMakeTraceLine) -> bool:
        callers = (self._callers.get(frame, "") for frame in range(command.global_frame + 1))
        # A flag with a path in it may have the compiler read a file.
        flags = (word for word in command.args if "DEFINITIONS" in word or "_FLAGS" in word)
        return (
            name == "try_compile"
            and any(c.startswith(self._modules) and c.endswith(_TOOLCHAIN_CHECKS) for c in callers)
            and not any("/" in word for word in flags)
        )

    def _read_paths(self, name: str, words: list[str]) -> None:
        self.texts += words
        items = [*_items(words)]
        if name == "file" and items[0] in ("WRITE", "APPEND"):
            items = items[:2]
        elif name == "file" and "CONTENT" in words:
            at = words.index("CONTENT")
            items = [*_items(words[:at] + words[at + 2 :])]
        if any("/.git" in item or item.startswith((".git", "../../..")) for item in items):
            raise UnknownInputs(f"the project calls {name}() on git's files or above its sources")
        outside = [item for item in items if is_outside(item, self._home)]
        if name == "file" and items[0] == "GLOB":
            outside = [re.sub(r"[^/]*[*?[][^/]*$", "", pattern) for pattern in outside]
        is_plain_read = name != "file" or _FILE_READS.fullmatch(items[0])
        is_deep = name == "file" and any(re.search(r"[*?[]", path) for path in outside)
        if outside and (name == "add_subdirectory" or is_deep or not is_plain_read):
            raise UnknownInputs(f"the project calls {name}() on {outside[0]}")
        self.paths.update(outside)
        if name == "configure_file":
            self.templates.add(items[0])
        elif name.startswith("find_") and name != "find_package":
            self.searches[items[0]] += 1


def _items(words: Iterable[str]) -> Iterator[str]:
    """Yield the items of arguments that may be lists."""
    return (item for word in words for item in word.split(";") if item)


def _check_variables(reader: _CMakeTraceReader, sources: SourceSnapshot) -> None:
    """Raise UnknownInputs if the project reads a variable that the key leaves out."""
    # The trace does not say which directory a template's relative path starts from.
    names = {Path(template).name for template in reader.templates}
    files = [sources.top / name for name in sources.entries if name.rpartition("/")[2] in names]
    texts = [" ".join(reader.texts)]
    for file in (*files, *map(Path, {*reader.scripts, *reader.templates})):
        with suppress(OSError):
            texts.append(file.read_text("utf-8", "replace") if file.is_absolute() else "")
    for name in (name for text in texts for name in re.findall(r"\bENV[{ ]([\w$@]+)", text)):
        is_proxy = name.lower().endswith("_proxy")  # --offline sets these, outside the key.
        if environment.is_volatile_variable(name) or is_proxy or not name.isidentifier():
            raise UnknownInputs(f"the project reads the variable {name}")


def _searched(log: str, searches: Mapping[str, int]) -> Iterator[str]:
    """Yield the paths at which a find command would find something new."""
    logged: Counter[str] = Counter()
    for event in _EVENT.split(log):
        if not event.startswith(("find-v1", "find_package-v1")):
            continue
        # The backtrace comes first. Its paths are those of scripts, with line numbers.
        body = re.sub(r"\n    backtrace:(\n      .*)*", "", event)
        logged.update(re.findall(r'^    variable: "(.*)"$', body, re.MULTILINE))
        places, _, context = body.partition("\n    search_context:")
        paths = [json.loads(quoted) for quoted in _QUOTED.findall(places)]
        yield from paths
        if event.startswith("find_package"):
            names = _PACKAGE_FILE.findall(body)
            prefixes = [json.loads(quoted) for quoted in _QUOTED.findall(context)]
            yield from _package_dirs([*prefixes, *map(os.path.dirname, paths)], names)
        else:
            yield from _candidates(places)
    # CMake does not log a search that fails as the last one for that variable did.
    if unlogged := [name for name, count in searches.items() if logged[name] < count]:
        raise UnknownInputs(f"CMake did not log every search for {unlogged[0]}")


def _candidates(event: str) -> Iterator[str]:
    """Yield every name of a search in every one of its directories.

    The log's own list omits the header that find_path found, and has only directories for a
    library.
    """

    def listed(key: str) -> list[str]:
        lines = re.search(rf"^    {key}:((\n      - .*)*)", event, re.MULTILINE)
        return [json.loads(item) for item in lines[1].split("\n      - ")[1:]] if lines else []

    is_library = '\n    mode: "library"' in event
    for directory, name in product(listed("candidate_directories"), listed("names")):
        path = Path(directory, name)
        yield str(path)
        if is_library:
            # A link that leads nowhere stays in the directory's listing when its target appears.
            yield from map(str, (path.parent, *path.parent.glob(f"*{glob.escape(path.name)}.*")))


def _package_dirs(prefixes: Iterable[str], names: Iterable[str]) -> Iterator[str]:
    """Yield the directories in which a package of one of these names could come to be found."""
    own = "|".join(f"{re.escape(name)}.*" for name in names)
    leads_on = re.compile(f"{_ON_THE_WAY_TO_PACKAGES}|{own}", re.IGNORECASE)
    registry = [os.path.expanduser(f"~/.cmake/packages/{name}") for name in names]  # noqa: PTH111
    if any(map(os.path.exists, registry)):
        raise UnknownInputs("find_package looks in CMake's registry of packages")
    seen, level = set(registry), set(prefixes)
    for _ in range(_DEEPEST_PACKAGE):
        seen |= level
        level = {path for directory in level for path in _children(directory, leads_on)} - seen
    yield from seen | level


def _children(directory: str, wanted: re.Pattern[str]) -> Iterator[str]:
    with suppress(OSError), os.scandir(directory) as children:
        yield from (each.path for each in children if each.is_dir() and wanted.fullmatch(each.name))
