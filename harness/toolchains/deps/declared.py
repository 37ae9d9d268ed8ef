"""Resolves a matrix's dependencies for one cell, without fetching or building any."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from harness.cache import fetch
from harness.model.matrix import DeclaredDependency, DependencyArchive
from harness.model.versions import release, satisfies
from harness.toolchains.deps import python
from harness.toolchains.host import CellUnavailable, PlanningHost
from harness.toolchains.install.downloads import CachedDownload
from harness.toolchains.settings import BuildSettings, SourceDependency


def dependency_settings(
    dependencies: Sequence[DeclaredDependency],
    interpreter: Path | None,
    cuda: str | None,
    host: PlanningHost,
) -> Iterator[BuildSettings]:
    """Yield the settings for these dependencies. `cuda` is the version of the cell's toolkit."""
    from_conda = []
    for each in dependencies:
        if prefix := _installed(each):
            yield settings_for_prefix(prefix, each.variable)
        elif each.python:
            assert interpreter
            package = python.package_dir(interpreter, each.python, host)
            yield settings_for_prefix(package, each.variable)
        elif each.git and each.commit:
            filler = partial(fetch.from_git, each.git, each.commit)
            source = CachedDownload(each.name, each.commit, each.git, filler)
            yield _download_settings(source, host)
            yield _source_build(each, source)
        elif each.archives:
            archive = _archive_for(each, cuda)
            filler = partial(fetch.from_archive, archive.url, archive.sha256)
            content = CachedDownload(each.name, archive.sha256, archive.url, filler)
            yield _download_settings(content, host)
            yield settings_for_prefix(content.prefix, each.variable)
        else:
            from_conda.append(each)
    if from_conda:
        yield from _from_conda(from_conda, host)


def settings_for_prefix(prefix: Path, variable: str | None) -> BuildSettings:
    """Return the settings that let CMake find a prefix, and that set `variable` to it if given."""
    return BuildSettings(prefixes=(prefix,), defines={variable: str(prefix)} if variable else {})


def _installed(each: DeclaredDependency) -> Path | None:
    """Return the dependency's prefix on this host, or None if it comes from elsewhere."""
    if given := os.getenv(each.prefix_env or ""):
        prefix, fix = Path(given).resolve(), f"Correct {each.prefix_env}"
    elif each.prefix:
        prefix, fix = each.prefix, "Install it there, or correct its prefix"
    elif each.git or each.archives or each.conda or each.python:
        return None
    else:
        raise CellUnavailable(
            f"{each.prefix_env} is not set. Set it to where {each.name} is installed."
        )
    if not any(prefix.glob("*")):
        raise CellUnavailable(f"{each.name} is not at {prefix}, which is absent or empty. {fix}.")
    return prefix


def _source_build(each: DeclaredDependency, source: CachedDownload) -> BuildSettings:
    """Return the settings that build a dependency from its downloaded source."""
    build = SourceDependency(source, each.name, each.subdirectory, each.defines, each.variable)
    return BuildSettings(builds=(build,))


def _download_settings(download: CachedDownload, host: PlanningHost) -> BuildSettings:
    """Return the settings that use a download, and that fetch it first if it is not cached."""
    if download.installed:
        return BuildSettings(uses=(download.prefix,))
    if host.offline and not fetch.is_local(download.origin):
        raise CellUnavailable(
            f"{download.name} is not in the cache. Run without --offline to fetch it."
        )
    return BuildSettings(installs=(download,), uses=(download.prefix,))


def _archive_for(each: DeclaredDependency, cuda: str | None) -> DependencyArchive:
    """Choose the archive for the newest CUDA version that is not above the cell's toolkit.

    If the cell has no toolkit, or no archive names a CUDA version, choose an archive that names
    none.
    """
    for_cuda = sorted((a for a in each.archives if a.cuda), key=lambda a: release(a.cuda or ""))
    if cuda and for_cuda:
        if fitting := [a for a in for_cuda if satisfies(cuda, f">={a.cuda}")]:
            return fitting[-1]
        raise CellUnavailable(
            f"the oldest archive of {each.name} is for CUDA {for_cuda[0].cuda}, and the toolkit "
            f"is {cuda}. Add an archive, or choose a newer toolkit with the cuda axis."
        )
    if plain := [archive for archive in each.archives if not archive.cuda]:
        return plain[0]
    raise CellUnavailable(
        f"every archive of {each.name} is for CUDA. Add one without `cuda`, or give the "
        'dependency when = { backend = "cuda-*" }.'
    )


def _from_conda(
    dependencies: Sequence[DeclaredDependency], host: PlanningHost
) -> Iterator[BuildSettings]:
    """Yield settings for conda dependencies.

    They share one prefix, so that their versions agree.
    """
    specs = tuple(spec for each in dependencies for spec in each.conda)
    conda_env = host.conda_env(" and ".join(each.name for each in dependencies[:3]), *specs)
    if not conda_env.installed:
        yield host.install_required(conda_env, f"check the spelling of {', '.join(specs)}")
    yield BuildSettings(uses=(conda_env.prefix,))
    yield from (settings_for_prefix(conda_env.prefix, each.variable) for each in dependencies)
