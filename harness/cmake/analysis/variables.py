"""Finds a project's own variables for its standards and its GPU architectures."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from harness.backends import DEVICE_LANGUAGES
from harness.backends.base import CMakeVariablePatterns
from harness.cmake.analysis.parameters import FunctionParameters
from harness.cmake.analysis.parser import referenced_variables
from harness.cmake.analysis.scan import CMakeCommandCall, CMakeProjectScan

_DEEPEST = 5
_REFERENCE = r"\$\{(\w+)\}"
_STANDARD = r"((c|gnu)\+\+|cxx_std_)?(98|11|14|17|2[0-9a-c])"

CXX_STANDARD = CMakeVariablePatterns(
    cmake="CMAKE_CXX_STANDARD",
    uses=r"CXX_STANDARD |cxx_std_|[-/]std[=:](?:c\+\+|gnu\+\+)?",
    names=r"(.*_)?(CXX|CPP)_?(STANDARD|STD|DIALECT)(_VERSION)?",
    values=rf"({_STANDARD})?",
)


def standard_of(language: str) -> CMakeVariablePatterns:
    """Return the patterns of a project's variable for the standard of a device language."""
    return CMakeVariablePatterns(
        cmake=f"CMAKE_{language}_STANDARD",
        uses=f"{language}_STANDARD |{language.lower()}_std_",
        names=rf"(.*_)?{language}_(STANDARD|STD)",
        values=rf"({_STANDARD})?",
    )


def own_variables(scan: CMakeProjectScan, patterns: CMakeVariablePatterns) -> list[str]:
    """Return the project's variables for one setting that a define can set, the likeliest first."""
    scores: Counter[str] = Counter()
    parameters = FunctionParameters(scan.own)
    for call in scan.own:
        for used in re.findall(f"(?:{patterns.uses}){_REFERENCE}", call.text):
            for name in _origins(used, call, scan, parameters, [used]):
                # CMake's own variable affects every target, while a property affects only one.
                scores[name] += 100 if call.first == patterns.cmake else 1
    for name in scan.declared:
        if re.fullmatch(patterns.names, name.upper()):
            scores[name] += 0  # A matching name makes it a candidate, behind those that are used.
    found = {name: default_of_variable(name, scan) for name, _ in scores.most_common()}
    is_for_device = re.compile("|".join(DEVICE_LANGUAGES)).search
    return [
        name
        for name, default in found.items()
        if not name.startswith("CMAKE_")
        and (name in scan.declared or _is_for_users(name, patterns, scan))
        and ("$" in default or re.fullmatch(patterns.values, default))
        and not (patterns is CXX_STANDARD and is_for_device(name.upper()))
    ]


def likeliest(scan: CMakeProjectScan, patterns: CMakeVariablePatterns) -> str | None:
    """Return the project's variable that most likely holds the setting, if it has one."""
    return next(iter(own_variables(scan, patterns)), None)


def default_of_variable(name: str, scan: CMakeProjectScan) -> str:
    """Return a variable's declared default, or else the first value that the project gives it."""
    if name in scan.declared:
        return scan.declared[name].default
    values = (call.arguments[1:] for call in scan.own if (call.name, call.first) == ("set", name))
    return ";".join(next(values, ()))


def _is_for_users(name: str, patterns: CMakeVariablePatterns, scan: CMakeProjectScan) -> bool:
    """Return whether an undeclared variable is meant for users, and is not local to a function."""
    outside = (c for c in scan.own if not c.in_function and name in referenced_variables(c.text))
    return bool(re.fullmatch(patterns.names, name.upper()) or any(outside)) and name[0].isalpha()


def _origins(
    name: str,
    user: CMakeCommandCall,
    scan: CMakeProjectScan,
    parameters: FunctionParameters,
    seen: Sequence[str],
) -> Iterator[str]:
    """Yield the variables that give their value to a name which the command `user` reads.

    That is the name itself, unless it is a function's parameter or the project overwrites it.
    """
    if (passed := parameters.passed_for(name, user)) is not None:
        givers = {
            (other, call.in_function): call
            for call, word in passed
            for other in referenced_variables(word)
        }
        for (other, _), call in givers.items() if len(seen) < _DEEPEST else ():
            yield from _origins(other, call, scan, parameters, [*seen, other])
        return
    sources = [
        call
        for call in scan.own
        if (call.name in ("set", "foreach") and call.first == name)
        or (call.name == "string" and call.first == "REPLACE" and call.arguments[3:4] == (name,))
    ]
    # `if(NOT DEFINED X)` guards a default, and `set(X ${X})` keeps the value.
    overwriting = [
        call
        for call in sources
        if name not in referenced_variables(call.text)
        and not any(name in " ".join(condition) for condition in call.conditions)
    ]
    if name in scan.declared or not overwriting:
        yield name
        return
    for call in overwriting:
        lists = call.arguments[3:] if call.arguments[1:3] == ("IN", "LISTS") else ()
        for other in (*referenced_variables(call.text), *lists):
            if other not in seen and len(seen) < _DEEPEST:
                yield from _origins(other, call, scan, parameters, [*seen, other])
