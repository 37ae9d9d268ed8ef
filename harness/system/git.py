"""Asks git about the user's sources.

Git refuses a checkout that another user owns, as is usual in a container, because its settings
can name programs. Such a checkout is read all the same, and none of those programs is run.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

from harness.model.results import SourceRevision
from harness.system import process
from harness.system.files import real
from harness.system.process import CommandResult

UPLOAD_PACK = "git -c 'safe.directory=*' upload-pack"
"""This command serves a local repository, whoever owns it, and runs no program that it names."""

_TIMEOUT_SECONDS = 60
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_CHANGE = re.compile(r"^[ A-Z?]{2} ", re.MULTILINE)
_FILTER = re.compile(r"filter\..+\.(clean|smudge|process|required)")
_HARMLESS = re.compile(
    r"core\.(repositoryformatversion|filemode|symlinks|ignorecase|precomposeunicode|autocrlf|eol"
    r"|abbrev|sparsecheckout\w*)|extensions\.(objectformat|refstorage)|status\.showuntrackedfiles"
    r"|remote\..+\.(url|fetch)|branch\..+\.(remote|merge)|submodule\..+\.(url|active|ignore)"
)


def without_repository_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment without the variables that bind a git hook to its repository."""
    return {name: value for name, value in env.items() if name not in _HOOK_VARIABLES}


def ask(directory: Path, *arguments: str | Path, timeout: float | None = None) -> CommandResult:
    """Run a read-only git command in the checkout that holds the directory, whoever owns it."""
    answer = _git(directory, {}, *arguments, timeout=timeout)
    if _is_ownership_error(answer) and (top := _checkout_root(directory)):
        return _git(directory, _repo_env(top) | _without_programs(top), *arguments, timeout=timeout)
    return answer


def describe(source: Path) -> SourceRevision:
    """Return the sources' path, their commit, and whether they have uncommitted changes."""
    head = ask(source, "rev-parse", "--verify", "HEAD", timeout=_TIMEOUT_SECONDS)
    if not head.ok:
        return SourceRevision(path=str(source))
    status = ask(source, "status", "--porcelain", ".", timeout=_TIMEOUT_SECONDS)
    # The output may also hold warnings, such as about an unreadable home directory.
    dirty = bool(_CHANGE.search(status.output)) if status.ok else None
    return SourceRevision(path=str(source), commit=head.output.split()[-1], dirty=dirty)


def harmless_config(checkout: Path) -> list[str] | None:
    """Return the checkout's settings that name no program, or None if git trusts its owner."""
    if not _is_ownership_error(_git(checkout, {}, "rev-parse", "--git-dir")):
        return None
    local = ((key, value) for scope, key, value in _settings(checkout) if scope == "local")
    return config_text(each for each in local if _HARMLESS.fullmatch(each[0]))


def config_text(settings: Iterable[tuple[str, str]]) -> list[str]:
    """Return each key and value as the lines of a settings file."""
    lines = []
    for key, value in settings:
        section, _, name = key.rpartition(".")
        section, _, subsection = section.partition(".")
        header = f"{section} {_quoted(subsection)}" if subsection else section
        lines.append(f"[{header}]\n\t{name} = {_quoted(value)}\n")
    return lines


def settings_in(file: Path) -> list[tuple[str, str]]:
    """Return each key and value of a settings file. There are none if git cannot read the file."""
    answer = _git(Path(file.anchor), {}, "config", "--list", "-z", "--file", file)
    return [*map(_key_and_value, answer.output.split("\0")[:-1])] if answer.ok else []


def _git(
    directory: Path, env: dict[str, str], *arguments: str | Path, timeout: float | None = None
) -> CommandResult:
    # Without the option, `status` may rewrite the index of the user's checkout.
    command = ["git", "--no-optional-locks", *arguments]
    fixed = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"}
    env = without_repository_variables(os.environ) | fixed | env
    return process.run_process(command, cwd=directory, env=env, timeout=timeout, keep=2**31)


def _is_ownership_error(answer: CommandResult) -> bool:
    """Tell whether git refused to work because another user owns the checkout."""
    return answer.code == 128 and "safe.directory" in answer.output


def _checkout_root(directory: Path) -> Path | None:
    start = real(directory)
    return next((each for each in (start, *start.parents) if (each / ".git").exists()), None)


def _repo_env(top: Path) -> dict[str, str]:
    """Return variables that name the repository, so that git skips its check of the owner."""
    return {"GIT_DIR": str(top / ".git"), "GIT_WORK_TREE": str(top)}


def _without_programs(top: Path) -> dict[str, str]:
    """Return variables that overrule each setting through which reading would start a program."""
    overrides = {"core.fsmonitor": "", "core.hooksPath": os.devnull}
    settings = chain.from_iterable(map(_settings, _with_submodules(top, overrides)))
    filters = [each for each in settings if _FILTER.fullmatch(each[1])]
    overrides |= {key: "" for _, key, _ in filters}
    # The user's own filters, such as that of Git LFS, still tell whether a file has changed.
    overrides |= {key: value for scope, key, value in filters if scope not in ("local", "worktree")}
    return _as_variables(overrides)


def _as_variables(overrides: Mapping[str, str]) -> dict[str, str]:
    # Submodules inherit these. Without a protocol, a partial clone cannot fetch missing files.
    variables = {"GIT_CONFIG_COUNT": str(len(overrides)), "GIT_ALLOW_PROTOCOL": ""}
    for number, (key, value) in enumerate(overrides.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def _with_submodules(top: Path, overrides: Mapping[str, str]) -> Iterator[Path]:
    """Yield the checkout, and every submodule that is checked out within it."""
    yield top
    listed = _git(top, _repo_env(top) | _as_variables(overrides), "ls-files", "-z", "--stage")
    for entry in listed.output.split("\0"):
        inner = top / entry.partition("\t")[2]
        if entry.startswith("160000") and real(inner) == inner and (inner / ".git").exists():
            yield from _with_submodules(inner, overrides)


def _settings(top: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the scope, key and value of each setting, with those of included files."""
    words = _git(top, _repo_env(top), "config", "--list", "--show-scope", "-z").output.split("\0")
    for scope, setting in zip(words[::2], words[1::2], strict=False):
        yield scope.rpartition("\n")[2], *_key_and_value(setting)


def _key_and_value(setting: str) -> tuple[str, str]:
    key, has_value, value = setting.partition("\n")
    return key, value if has_value else "true"


def _quoted(text: str) -> str:
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n"))
