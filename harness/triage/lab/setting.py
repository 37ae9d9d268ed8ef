"""Finds again the matrix and the sources that a run was made from."""

from contextlib import chdir, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from harness.cmake.places import work_folder
from harness.cmake.repository import top_of
from harness.cmake.sources import read_sources
from harness.engine.remembering import of_project
from harness.matrix.load import load_matrix
from harness.model.errors import UsageError
from harness.model.events import Origin
from harness.model.matrix import Matrix
from harness.model.results import Run
from harness.record.masking import MASKED
from harness.system import git
from harness.system.files import digest
from harness.triage.lab.clone import commit_of
from harness.triage.request import Request


@dataclass(frozen=True, kw_only=True)
class Setting:
    matrix: Matrix
    work: Path
    built_here: frozenset[str]
    """The cells whose build trees were there before triage began."""
    history: Path
    timeout: float
    checkout: Path | None
    """The top of the repository that has the sources."""
    commit: str | None
    """The run's, if the checkout has moved on from it."""
    has_changed: bool
    """The sources are not those of the run, and there is no way back to those."""
    files: frozenset[str]
    """By their paths from the source folder."""
    circumstances: str
    """A digest of all this."""

    def matrix_in(self, clone: Path) -> Matrix:
        """With its sources in a copy of the checkout."""
        project, checkout = self.matrix.project, self.checkout
        assert checkout

        def moved(path: Path) -> Path:
            return clone / path.relative_to(checkout) if path.is_relative_to(checkout) else path

        root = project.root and moved(project.root)
        return replace(
            self.matrix, project=replace(project, source=moved(project.source), root=root)
        )


def setting_of(run: Run, origin: Origin | None, request: Request) -> Setting:
    """What the request says wins."""
    if not (origin or request.matrix or request.source):
        raise UsageError(
            "the run does not say what it was built from, as one from an archive or from JUnit "
            "cannot. Give its matrix with --matrix, or its project with --source."
        )
    origin = origin or Origin(folder=".")
    matrix = _matrix(origin, request)
    project = matrix.project
    work = work_folder(request.work or _found(origin, origin.work), project)
    if work.is_file():
        raise UsageError(f"--work: {work} is a file. Give a folder.")
    now, then = git.describe(project.source), run.source
    snapshot = read_sources(project, [work]).snapshot
    files = {name: entry for name, entry in snapshot.entries.items() if entry.is_file}
    is_untouched = all(entry.changed < run.started * 1e9 for entry in files.values())
    is_same = now.commit == then.commit and (is_untouched or now.dirty is then.dirty is False)
    has_it = then.commit and then.dirty is False and commit_of(project.source, then.commit)
    commit = then.commit if has_it and not is_same else None
    prefix = "".join(f"{part}/" for part in project.source.relative_to(snapshot.top).parts)
    return Setting(
        matrix=matrix,
        work=work,
        built_here=frozenset(c.id for c in matrix.cells if _is_older(work / c.id, run)),
        history=request.history or _found(origin, origin.history) or of_project(now),
        timeout=origin.timeout,
        checkout=top_of(project.source) if now.commit else None,
        commit=commit,
        has_changed=not (is_same or commit),
        files=frozenset(name.removeprefix(prefix) for name in files),
        circumstances=digest([matrix.content, commit or snapshot.digest()]),
    )


def _is_older(home: Path, run: Run) -> bool:
    """Than the run's end. An earlier triage may have made it since."""
    with suppress(OSError):
        return (home / ".lock").stat().st_mtime <= run.started + run.seconds
    return False


def _matrix(origin: Origin, request: Request) -> Matrix:
    axes: dict[str, list[str]] = {}
    defines, named = {}, None
    for flag, value in zip(origin.flags[::2], origin.flags[1::2], strict=False):
        name, _, rest = value.partition("=")
        if flag == "-D":
            defines[name] = rest
        elif flag == "--source":
            named = value
        else:
            axis, value = (name, rest) if flag == "--axis" else (flag[2:], value)
            axes.setdefault(axis, []).append(value)
    defines |= request.defines
    if hidden := next((name for name, value in defines.items() if MASKED in value), None):
        raise UsageError(f"the run kept {hidden} secret. Give {hidden} again, with -D.")
    file = _place("--matrix", request.matrix, origin, origin.matrix)
    source = _place("--source", request.source, origin, named)
    # A compiler or a toolchain file may be named by a relative path too.
    with chdir(_starts(origin)[0]):
        return load_matrix(file, source=source, axes=axes, defines=defines)


def _place(flag: str, given: Path | None, origin: Origin, recorded: str | None) -> Path | None:
    if given:
        return given.absolute()
    if recorded and not _found(origin, recorded):
        raise UsageError(f"the run's {recorded} is not there. Say where it is now, with {flag}.")
    return _found(origin, recorded)


def _found(origin: Origin, name: str | None) -> Path | None:
    paths = (folder / name for folder in _starts(origin)) if name else ()
    return next((path for path in paths if path.exists()), None)


def _starts(origin: Origin) -> list[Path]:
    """A run from another machine names its files as they lay from where it was started."""
    return [folder for folder in (Path(origin.folder).absolute(), Path.cwd()) if folder.is_dir()]
