"""Works out what a project needs from git besides its files: tags, history or LFS.

This is read from text. A wrong guess costs a longer checkout, or a failure that `checkout` in a
[[runner]] rule corrects.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness.cmake import CMakeProjectScan, checkout_top
from harness.model.matrix import Matrix
from harness.system import git

_GIT = r"(?i:(?<![\w.-])git(\.exe)?(?![\w.:/@-])|git_?(exe|cmd|command|program|bin|path)\w*)"
_RUNS = _GIT + r"[^\n]{{0,300}}?(?<![\w./-])({})(?![\w./-])"
_ASKS_FOR = {
    "tags": re.compile(
        _RUNS.format("describe|tag|name-rev|for-each-ref|show-ref|--tags|refs/tags\\S*")
        + r"|\bgit_(describe|get_exact_tag)|setuptools[_-]scm"
    ),
    "history": re.compile(
        _RUNS.format(
            r"rev-list|merge-base|blame|shortlog|origin/\S+|HEAD[~^]\d*"
            r"|log(?![^\n]*(-1|-n ?1|--max-count=1)\b)"
        )
    ),
}
# The arguments of these commands are prose, or are about another repository.
_NOT_A_COMMAND_LINE = re.compile(r"message|option|(fetchcontent|externalproject|cpm)\w*")
_MAY_RUN_A_SCRIPT = re.compile(
    r"execute_process|exec_program|add_custom_\w+|add_test|configure_file|install|set|include"
)
_SCRIPT = re.compile(r"[\w.+-]+\.(?:cmake|sh|bash|py|pl|ps1|bat)\b(?:\.in\b)?")
_LONGEST_SCRIPT = 2**20


def needs_from_git(matrix: Matrix, scan: CMakeProjectScan) -> dict[str, str]:
    """Return the checkout options that the project needs, each with the reason."""
    found: dict[str, str] = {}
    tracked = _tracked_files(scan.source)
    for subject, text in _texts(matrix, scan, tracked):
        for option, pattern in _ASKS_FOR.items():
            if option not in found and pattern.search(text):
                found[option] = f"{subject} asks git for {'them' if option == 'tags' else 'it'}"
    if any("filter=lfs" in _code_in(file) for file in tracked.get(".gitattributes", ())):
        found["lfs"] = ".gitattributes keeps files there"
    return found


def _texts(
    matrix: Matrix, scan: CMakeProjectScan, tracked: dict[str, list[Path]]
) -> Iterator[tuple[str, str]]:
    """Yield the project's commands and steps, and then the scripts that any of them names."""
    calls = [call for call in scan.calls if not _NOT_A_COMMAND_LINE.fullmatch(call.name)]
    yield "the project", "\n".join(f"{call.name} {call.text}" for call in calls)
    names = [
        name
        for call in calls
        if _MAY_RUN_A_SCRIPT.fullmatch(call.name)
        for name in _SCRIPT.findall(call.text)
    ]
    commands = [(f"the step '{step.name}'", step.run) for step in matrix.steps]
    commands += [("a setup line", rule.machine.setup or ()) for rule in matrix.runners]
    for subject, words in commands:
        yield subject, (text := " ".join(words))
        names += re.findall(r"[\w.+-]+", text)
    seen = set[str]()
    while names:
        if (name := names.pop()) not in seen:
            seen.add(name)
            for file in tracked.get(name, ()):
                yield name, (text := _code_in(file))
                names += _SCRIPT.findall(text)


def _tracked_files(source: Path) -> dict[str, list[Path]]:
    """Return the repository's files by name, since commands give their directories as variables."""
    by_name = defaultdict(list)
    if top := checkout_top(source):
        listed = git.ask(top, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        files = [top / name for name in listed.output.split("\0") if name] if listed.ok else []
    else:
        files = [*source.rglob("*")]
    for file in files:
        by_name[file.name].append(file)
    return by_name


def _code_in(file: Path) -> str:
    """Return a script without its comments, and with each command on one line."""
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= _LONGEST_SCRIPT:
            text = re.sub(r"(?m)(^|\s)#.*", "", file.read_text("utf-8", "replace"))
            return re.sub(r"\\\n|(?<=[,(\[])\s*\n|\n\s+(?=describe\b|tag\b|rev-list\b)", " ", text)
    return ""
