"""Sorts the arguments and variables with which a Boost.Test binary is registered."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

_SHORT = {
    "t": "run_test",
    "l": "log_level",
    "f": "log_format",
    "k": "log_sink",
    "?": "usage",
    "o": "output_format",
    "m": "report_format",
    "r": "report_level",
    "e": "report_sink",
    "c": "result_code",
    "x": "color_output",
    "p": "show_progress",
}
_SWITCHES = ("result_code", "color_output", "show_progress", "usage")
_QUERIES = ("list_content", "list_labels", "help", "usage", "version")
# Boost.Test refuses a parameter that is given twice.
_OVERRULED = (
    *("log_level", "log_format", "log_sink", "logger", "output_format", "color_output"),
    *("report_level", "report_format", "report_sink", "result_code", "show_progress"),
)
_KNOWN = ("run_test", *_QUERIES, *_OVERRULED)
_FILTERS = "BOOST_TEST_RUN_FILTERS"
BOOST_TEST_VARIABLES = (_FILTERS, *(f"BOOST_TEST_{name.upper()}" for name in _KNOWN[1:]))
"""These variables choose the cases, or say where and how they are reported."""


@dataclass(frozen=True, kw_only=True)
class BoostTestArguments:
    """What a Boost.Test binary is registered with, sorted by what the harness does with it."""

    kept: Sequence[str]
    """These arguments are passed on as they are."""
    own: Sequence[str]
    """These are `--` and the arguments after it, which are for the program's own code."""
    filters: Sequence[str]
    loggers: Sequence[str]
    """These logs go to files of the project's own, in formats that the harness does not use."""
    is_query: bool
    """If true, the binary only prints something, and runs no case."""


def read_boost_arguments(arguments: Sequence[str], env: Mapping[str, str]) -> BoostTestArguments:
    """Sort a binary's arguments. A variable counts where no argument says otherwise."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    kept: list[str] = []
    given: dict[str, list[str]] = {}
    for name, value, words in _parameters(arguments[:end]):
        if name:
            given.setdefault(name, []).append(value)
        else:
            kept += words
    for name, variable in zip(_KNOWN, BOOST_TEST_VARIABLES, strict=True):
        if env.get(variable):
            given.setdefault(name, [env[variable]])
    return BoostTestArguments(
        kept=kept,
        own=arguments[end:],
        filters=[each for value in given.get("run_test", ()) for each in value.split(":") if each],
        loggers=_loggers(given),
        is_query=not given.keys().isdisjoint(_QUERIES),
    )


def _parameters(words: Sequence[str]) -> Iterator[tuple[str, str, Sequence[str]]]:
    """Yield each parameter's name, value and words. The name is empty unless it is a known one."""
    position = 0
    while position < len(words):
        word, following = words[position], "".join(words[position + 1 : position + 2])
        name, value, count = "", "", 1
        if word.startswith("--"):
            written, has_value, value = word[2:].removeprefix("no_").partition("=")
            # A long name may be cut short, as far as it stays unambiguous.
            fitting = [each for each in _KNOWN if each.startswith(written)]
            name = fitting[0] if len(fitting) == 1 and len(written) > 1 else ""
            if name and has_value and not value:
                value, count = following, 2
        elif word.startswith("-") and (name := _SHORT.get(word[1:], "")):
            takes_next = name not in _SWITCHES or not following.startswith("-")
            value, count = (following, 2) if takes_next else ("", 1)
        yield name, value, words[position : position + count]
        position += count


def _loggers(given: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the XML and JUnit logs that go to files, as `--logger` spells them."""
    first = {name: values[0] for name, values in given.items()}
    kind = first.get("output_format") or first.get("log_format", "HRF")
    plain = f"{kind},{first.get('log_level', 'error')},{first.get('log_sink', 'stdout')}"
    # A colon separates two loggers, unless it follows the letter of a drive.
    loggers = (each for value in given.get("logger", ()) for each in re.split(r":(?![/\\])", value))
    return [
        logger
        for logger in list(loggers) or [plain]
        if re.fullmatch(r"JUNIT(,[^,]*)?|(XML|JUNIT),[^,]*,(?!std(out|err)$)[^,]+", logger)
    ]
