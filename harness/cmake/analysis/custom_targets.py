"""Tells from a custom target's name and commands what kind of job it does."""

import re
from collections.abc import Iterator, Sequence

from harness.cmake.analysis.scan import CMakeCommandCall

CustomCommand = Sequence[str]

_KEYWORD = re.compile(
    r"COMMAND|DEPENDS|BYPRODUCTS|WORKING_DIRECTORY|COMMENT|SOURCES|JOB_POOL|JOB_SERVER_AWARE"
    r"|VERBATIM|USES_TERMINAL|COMMAND_EXPAND_LISTS"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPECIAL_RUN = re.compile(
    r"\w{0,4}cov(r|erage)?|valgrind|memcheck|\w*bench\w*|perf(ormance)?|fuzz\w*"
)
_OTHER_JOB = re.compile(r"run|check|docs?|\w*lint|format|tidy|cppcheck|doxygen|install")
_DATA = re.compile(r"\w*data|samples?|fixtures?|files|resources?|assets|inputs?|vectors")
_MAKES = re.compile(r"copy|gen(erate|erator)?|make|mk|create|prepare|stage")
_FILE_WORK = re.compile(
    r"\S*(CMAKE_COMMAND\}|cmake) -E (?!env|chdir|time|compare_files)|(cp|ln|mkdir|touch|tar|unzip) "
)


def commands_of(call: CMakeCommandCall) -> Iterator[CustomCommand]:
    """Yield the commands of an `add_custom_target`, or of an `add_custom_command` for a target."""
    words = [word for word in call.arguments[1:] if word != "ALL"]
    # A target's first command needs no keyword.
    command: list[str] | None = [] if call.name == "add_custom_target" else None
    for word in [*words, "VERBATIM"]:
        if _KEYWORD.fullmatch(word):
            yield from [command] if command else []
            command = [] if word == "COMMAND" else None
        elif command is not None:
            command.append(word)


def only_handles_files(command: CustomCommand) -> bool:
    """Say whether a command does no more than copy, make or unpack files."""
    return bool(_FILE_WORK.match(" ".join(command)))


def targets_built_by(command: CustomCommand) -> list[str]:
    """Return the words of a `cmake --build` that may name targets."""
    is_build = "--build" in command and "--target" in command
    return [*command[command.index("--target") + 1 :]] if is_build else []


def names_special_run(name: str) -> bool:
    """Say whether a name suggests coverage, a memory checker, benchmarks or fuzzing."""
    return any(map(_SPECIAL_RUN.fullmatch, _words(name)))


def names_preparation(name: str) -> bool:
    """Say whether a name suggests data for tests, or the making of it."""
    return any(_DATA.fullmatch(word) or _MAKES.fullmatch(word) for word in _words(name))


def names_other_job(name: str) -> bool:
    """Say whether a name suggests a job that no test needs, such as linting."""
    words = _words(name)
    is_job = any(map(_OTHER_JOB.fullmatch, words)) and not any(map(_DATA.fullmatch, words))
    return is_job or names_special_run(name)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
