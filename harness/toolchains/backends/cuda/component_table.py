"""Reads the table of CUDA components, such as cuBLAS, which a minimal toolkit leaves out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from harness.model.versions import satisfies
from harness.toolchains.tables import TABLES


@dataclass(frozen=True, kw_only=True)
class CudaComponent:
    """One part of a full CUDA toolkit. The table's own comment explains the fields."""

    name: str
    title: str
    package: str
    headers: tuple[str, ...]
    libraries: tuple[str, ...]
    targets: tuple[str, ...]
    needs: tuple[str, ...]
    releases: str
    directory: str
    loads: str

    def is_part_of(self, version: str) -> bool:
        """Tell whether this release of CUDA may have the component as a package of its own."""
        return satisfies(version, self.releases) is not False


def _read_row(name: str, row: Mapping[str, str]) -> CudaComponent:
    def words(key: str) -> tuple[str, ...]:
        return tuple(row.get(key, "").split())

    return CudaComponent(
        name=name,
        title=row["title"],
        package=row["package"],
        headers=words("headers"),
        libraries=words("libraries"),
        targets=words("targets") or words("libraries"),
        needs=words("needs"),
        releases=row.get("releases", ""),
        directory=row.get("directory", ""),
        loads=row.get("loads", ""),
    )


COMPONENTS = {name: _read_row(name, row) for name, row in TABLES["cuda_components"].items()}


def components_for(names: Iterable[str], version: str) -> list[CudaComponent]:
    """Return these components and those that they need, as far as the release has them."""
    found: dict[str, CudaComponent] = {}
    pending = list(names)
    while pending:
        component = COMPONENTS[pending.pop()]
        if component.name not in found and component.is_part_of(version):
            found[component.name] = component
            pending += component.needs
    return [found[name] for name in sorted(found)]


def packages_of(names: Iterable[str], version: str) -> list[str]:
    """Return the conda-forge packages that provide these components in a release."""
    return [*dict.fromkeys(each.package for each in components_for(names, version))]
