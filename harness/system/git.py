"""Asks git about the user's sources.

Git refuses a checkout that another user owns, as is usual in a container, because its settings
can name programs. Such a checkout is read all the same, and none of those programs is run.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from harness.model.results import Source
from harness.system import process
from harness.system.files import cache_folder, digest, real, replacing
from harness.system.process import Outcome

UPLOAD_PACK = "git -c 'safe.directory=*' upload-pack"
"""Serves a local repository, whoever owns it. It runs no program that the settings name."""

_PATIENCE_SECONDS = 60
_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_CHANGE = re.compile(r"^[ A-Z?]{2} ", re.MULTILINE)
_FILTER = re.compile(r"filter\..+\.(clean|smudge|process|required)")
_HARMLESS = re.compile(
    r"core\.(repositoryformatversion|filemode|symlinks|ignorecase|precomposeunicode|autocrlf|eol"
    r"|abbrev|sparsecheckout\w*)|extensions\.(objectformat|refstorage)|status\.showuntrackedfiles"
    r"|remote\..+\.(url|fetch)|branch\..+\.(remote|merge)|submodule\..+\.(url|active|ignore)"
)


def placeless(env: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables by which a git hook's commands are bound to the user's repository."""
    return {name: value for name, value in env.items() if name not in _PLACES}


def ask(folder: Path, *arguments: str | Path, timeout: float | None = None) -> Outcome:
    """Run a git command that only reads the checkout which holds the folder, whoever owns it."""
    answer = _git(folder, {}, *arguments, timeout=timeout)
    if _is_refusal(answer) and (top := _top_of(folder)):
        return _git(folder, _place_of(top) | _without_programs(top), *arguments, timeout=timeout)
    return answer


def describe(source: Path) -> Source:
    head = ask(source, "rev-parse", "--verify", "HEAD", timeout=_PATIENCE_SECONDS)
    if not head.ok:
        return Source(path=str(source))
    status = ask(source, "status", "--porcelain", ".", timeout=_PATIENCE_SECONDS)
    # A warning, as about a home folder that cannot be read, is no change.
    dirty = bool(_CHANGE.search(status.output)) if status.ok else None
    return Source(path=str(source), commit=head.output.split()[-1], dirty=dirty)


def config_to_copy(checkout: Path, config: Path) -> Path:
    """Return the checkout's config file, or one that names no program if git distrusts its owner.

    Git would trust a copy, since that belongs to this user.
    """
    if not _is_refusal(_git(checkout, {}, "rev-parse", "--git-dir")):
        return config
    lines = []
    for scope, key, value in _settings(checkout):
        if scope == "local" and _HARMLESS.fullmatch(key):
            section, _, name = key.rpartition(".")
            section, _, subsection = section.partition(".")
            header = f"{section} {_quoted(subsection)}" if subsection else section
            lines.append(f"[{header}]\n\t{name} = {_quoted(value)}\n")
    content = "".join(lines).encode()
    file = cache_folder() / "probes" / digest(["git", lines])
    if not (file.exists() and file.read_bytes() == content):
        with replacing(file) as draft:
            draft.touch(0o600)  # A remote's address may hold a token.
            draft.write_bytes(content)
    return file


def _git(
    folder: Path, variables: Mapping[str, str], *arguments: str | Path, timeout: float | None = None
) -> Outcome:
    # Without the option, `status` may rewrite the index of the user's checkout.
    command = ["git", "--no-optional-locks", *arguments]
    env = {**placeless(os.environ), "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", **variables}
    return process.run(command, cwd=folder, env=env, timeout=timeout, keep=2**31)


def _is_refusal(answer: Outcome) -> bool:
    return answer.code == 128 and "safe.directory" in answer.output


def _top_of(folder: Path) -> Path | None:
    folder = real(folder)
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def _place_of(top: Path) -> dict[str, str]:
    """Name the repository. Git checks the owner only of one that it has had to search for."""
    return {"GIT_DIR": str(top / ".git"), "GIT_WORK_TREE": str(top)}


def _without_programs(top: Path) -> dict[str, str]:
    """Return variables that overrule each setting through which reading would start a program."""
    overrides = {"core.fsmonitor": "", "core.hooksPath": os.devnull}
    settings = [
        each for checkout in _with_submodules(top, overrides) for each in _settings(checkout)
    ]
    filters = [each for each in settings if _FILTER.fullmatch(each[1])]
    overrides |= {key: "" for _, key, _ in filters}
    # The user's own filters, such as that of Git LFS, still tell whether a file has changed.
    overrides |= {key: value for scope, key, value in filters if scope not in ("local", "worktree")}
    return _as_variables(overrides)


def _as_variables(overrides: Mapping[str, str]) -> dict[str, str]:
    # Submodules inherit these. Without a protocol, a partial clone cannot fetch what it lacks.
    variables = {"GIT_CONFIG_COUNT": str(len(overrides)), "GIT_ALLOW_PROTOCOL": ""}
    for number, (key, value) in enumerate(overrides.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def _with_submodules(top: Path, overrides: Mapping[str, str]) -> Iterator[Path]:
    yield top
    listed = _git(top, _place_of(top) | _as_variables(overrides), "ls-files", "-z", "--stage")
    for entry in listed.output.split("\0"):
        inner = top / entry.partition("\t")[2]
        if entry.startswith("160000") and real(inner) == inner and (inner / ".git").exists():
            yield from _with_submodules(inner, overrides)


def _settings(top: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the scope, key and value of each setting, with those of included files."""
    words = _git(top, _place_of(top), "config", "--list", "--show-scope", "-z").output.split("\0")
    for scope, setting in zip(words[::2], words[1::2], strict=False):
        key, has_value, value = setting.partition("\n")
        yield scope.rpartition("\n")[2], key, value if has_value else "true"


def _quoted(text: str) -> str:
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n"))
