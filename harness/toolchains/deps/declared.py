"""Resolves a matrix's dependencies for one cell, without fetching or building any."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from harness.cache import fetch
from harness.model.matrix import DeclaredDependency, DependencyArchive
from harness.model.versions import release, satisfies
from harness.toolchains.deps import python
from harness.toolchains.host import PlanningHost
from harness.toolchains.install.downloads import CachedDownload
from harness.toolchains.settings import BuildSettings, CellUnavailable, SourceDependency


def parts(
    dependencies: Sequence[DeclaredDependency],
    interpreter: Path | None,
    cuda: str | None,
    host: PlanningHost,
) -> Iterator[BuildSettings]:
    """`cuda` is the version of the cell's toolkit."""
    from_conda = []
    for each in dependencies:
        if prefix := _installed(each):
            yield settings_for_prefix(prefix, each.variable)
        elif each.python:
            assert interpreter
            yield settings_for_prefix(
                python.package_dir(interpreter, each.python, host), each.variable
            )
        elif each.git and each.commit:
            yield from _from_git(each, each.git, each.commit, host)
        elif each.archives:
            yield from _from_archive(each, _archive_for(each, cuda), host)
        else:
            from_conda.append(each)
    if from_conda:
        yield from _from_conda(from_conda, host)


def settings_for_prefix(prefix: Path, variable: str | None) -> BuildSettings:
    return BuildSettings(prefixes=(prefix,), defines={variable: str(prefix)} if variable else {})


def _installed(each: DeclaredDependency) -> Path | None:
    """Its prefix on this host. None if it is to come from elsewhere."""
    if given := os.getenv(each.prefix_env or ""):
        prefix, remedy = Path(given).resolve(), f"Correct {each.prefix_env}"
    elif each.prefix:
        prefix, remedy = each.prefix, "Install it there, or correct its prefix"
    elif each.git or each.archives or each.conda or each.python:
        return None
    else:
        raise CellUnavailable(
            f"{each.prefix_env} is not set. Set it to where {each.name} is installed."
        )
    if not any(prefix.glob("*")):
        raise CellUnavailable(
            f"{each.name} is not at {prefix}, which is absent or empty. {remedy}."
        )
    return prefix


def _from_git(
    each: DeclaredDependency, url: str, commit: str, host: PlanningHost
) -> tuple[BuildSettings, BuildSettings]:
    filler = partial(fetch.from_git, url, commit)
    source = CachedDownload(name=each.name, identity=commit, origin=url, filler=filler)
    build = SourceDependency(
        source=source,
        name=each.name,
        subdirectory=each.subdirectory,
        defines=each.defines,
        variable=each.variable,
    )
    return _needing(source, host), BuildSettings(builds=(build,))


def _from_archive(
    each: DeclaredDependency, archive: DependencyArchive, host: PlanningHost
) -> tuple[BuildSettings, BuildSettings]:
    filler = partial(fetch.from_archive, archive.url, archive.sha256)
    content = CachedDownload(
        name=each.name, identity=archive.sha256, origin=archive.url, filler=filler
    )
    return _needing(content, host), settings_for_prefix(content.prefix, each.variable)


def _needing(download: CachedDownload, host: PlanningHost) -> BuildSettings:
    if download.installed:
        return BuildSettings(uses=(download.prefix,))
    if host.offline and not fetch.is_local(download.origin):
        raise CellUnavailable(
            f"{download.name} is not in the cache. Run without --offline to fetch it."
        )
    return BuildSettings(installs=(download,), uses=(download.prefix,))


def _archive_for(each: DeclaredDependency, cuda: str | None) -> DependencyArchive:
    """The newest that is not above the cell's SDK. One for no SDK serves where none names one."""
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
    """In one prefix, so that they agree on the versions of what they share."""
    specs = tuple(spec for each in dependencies for spec in each.conda)
    bundle = host.bundle(name=" and ".join(each.name for each in dependencies[:3]), specs=specs)
    if not bundle.installed:
        yield host.awaited(bundle, f"check the spelling of {', '.join(specs)}")
    yield BuildSettings(uses=(bundle.prefix,))
    yield from (settings_for_prefix(bundle.prefix, each.variable) for each in dependencies)
