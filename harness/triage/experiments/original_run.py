"""Locates the matrix and the sources from which a run was made."""

from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.cmake import cell_home, checkout_top, read_sources, work_dir
from harness.matrix import load_matrix
from harness.model.errors import UsageError
from harness.model.events import RunInvocation
from harness.model.matrix import Matrix
from harness.model.results import Run
from harness.pipeline import default_history_file
from harness.results import REDACTED
from harness.system import git
from harness.system.files import digest
from harness.triage.experiments.clone import commit_of
from harness.triage.options import TriageOptions


@dataclass(frozen=True, kw_only=True)
class OriginalRun:
    """The matrix, sources and settings of the run that is being triaged, as found on this host."""

    matrix: Matrix
    work: Path
    built_here: frozenset[str]
    """These cells had build trees here before triage began."""
    history: Path
    timeout: float
    checkout: Path | None
    """This is the top of the repository that holds the sources."""
    commit: str | None
    """This is the run's commit if the checkout has moved on from it, and otherwise None."""
    has_changed: bool
    """If true, the sources differ from the run's, and the run's cannot be recovered."""
    files: frozenset[str]
    """These are the project's files, relative to the source directory."""
    circumstances: str
    """This is a digest of the matrix and the sources.

    Cached results count only while it is equal.
    """


def locate_original_run(
    run: Run, origin: RunInvocation | None, options: TriageOptions
) -> OriginalRun:
    """Locate the run's matrix and sources. The user's flags override what the run recorded."""
    if not (origin or options.matrix or options.source):
        raise UsageError(
            "the run does not record what it was built from, as happens with archives and JUnit "
            "files. Give its matrix with --matrix, or its project with --source."
        )
    origin = origin or RunInvocation(directory=".")
    matrix = _load_run_matrix(origin, options)
    project = matrix.project
    work = work_dir(options.work or _find_recorded(origin, origin.work), project)
    if work.is_file():
        raise UsageError(f"--work: {work} is a file. Give a directory.")
    now, then = git.describe(project.source), run.source
    snapshot = read_sources(project, [work]).snapshot
    files = {name: entry for name, entry in snapshot.entries.items() if entry.is_file}
    is_untouched = all(entry.changed < run.started * 1e9 for entry in files.values())
    is_same = now.commit == then.commit and (is_untouched or now.dirty is then.dirty is False)
    has_it = then.commit and then.dirty is False and commit_of(project.source, then.commit)
    commit = then.commit if has_it and not is_same else None
    prefix = "".join(f"{part}/" for part in project.source.relative_to(snapshot.top).parts)
    history = options.history or _find_recorded(origin, origin.history)
    return OriginalRun(
        matrix=matrix,
        work=work,
        built_here=frozenset(c.id for c in matrix.cells if _predates(cell_home(work, c.id), run)),
        history=history or default_history_file(now),
        timeout=origin.timeout,
        checkout=checkout_top(project.source) if now.commit else None,
        commit=commit,
        has_changed=not (is_same or commit),
        files=frozenset(name.removeprefix(prefix) for name in files),
        circumstances=digest([matrix.content, commit or snapshot.digest()]),
    )


def _predates(home: Path, run: Run) -> bool:
    """Return whether a cell's directory predates the run's end, and so is no earlier triage's."""
    with suppress(OSError):
        return (home / ".lock").stat().st_mtime <= run.started + run.seconds
    return False


def _load_run_matrix(origin: RunInvocation, options: TriageOptions) -> Matrix:
    """Load the matrix with the axes, defines and checks that the run was given."""
    axes: dict[str, list[str]] = {}
    defines, named, checks = {}, None, []
    for flag, value in zip(origin.flags[::2], origin.flags[1::2], strict=False):
        name, _, rest = value.partition("=")
        if flag == "-D":
            defines[name] = rest
        elif flag == "--source":
            named = value
        elif flag == "--check":
            checks.append(value)
        else:
            axis, value = (name, rest) if flag == "--axis" else (flag[2:], value)
            axes.setdefault(axis, []).append(value)
    defines |= options.defines
    if hidden := next((name for name, value in defines.items() if REDACTED in value), None):
        raise UsageError(f"the run did not record the secret {hidden}. Give it again, with -D.")
    file = _input_path("--matrix", options.matrix, origin, origin.matrix)
    source = _input_path("--source", options.source, origin, named)
    # A compiler or a toolchain file may be named by a relative path too.
    with chdir(_base_dirs(origin)[0]):
        return load_matrix(file, source=source, axes=axes, defines=defines, checks=checks)


def _input_path(
    flag: str, given: Path | None, origin: RunInvocation, name: str | None
) -> Path | None:
    """Return the path that the user gave with `flag`, or else the one that the run recorded."""
    if given:
        return given.absolute()
    found = _find_recorded(origin, name)
    if name and not found:
        raise UsageError(f"cannot find {name}, which the run used. Give its path with {flag}.")
    return found


def _find_recorded(origin: RunInvocation, name: str | None) -> Path | None:
    """Return where a path that the run recorded exists on this host, or None."""
    paths = (directory / name for directory in _base_dirs(origin)) if name else ()
    return next((path for path in paths if path.exists()), None)


def _base_dirs(origin: RunInvocation) -> list[Path]:
    """Return the directories from which the run's relative paths may start.

    A run from another machine names its files relative to where it was started.
    """
    return [path for path in (Path(origin.directory).absolute(), Path.cwd()) if path.is_dir()]
