"""Reads CTest's resource file, and allocates its resources to tests with RESOURCE_GROUPS."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec

from harness.testing.binary import Binary, InvalidTestRegistration

SPEC_FILE, ERROR_ACTION = "RESOURCE_SPEC_FILE", "RESOURCE_ERROR_ACTION"
"""The harness gives each test these properties, from CTest's variables of the same names."""
GROUP_COUNT_VARIABLE = "CTEST_RESOURCE_GROUP_COUNT"

_Resource = tuple[str, str]
"""A resource is known by its type and its id."""


class _CTestResource(msgspec.Struct):
    """One resource in CTest's resource file."""

    id: Annotated[str, msgspec.Meta(pattern="^[a-z0-9_]+$")]
    slots: Annotated[int, msgspec.Meta(ge=0)] = 1


class _CTestResourceFileVersion(msgspec.Struct):
    """The format version of CTest's resource file."""

    major: Literal[1]
    minor: Literal[0]


class _CTestResourceFile(msgspec.Struct):
    """The contents of CTest's resource file."""

    version: _CTestResourceFileVersion
    local: Annotated[list[dict[str, list[_CTestResource]]], msgspec.Meta(max_length=1)]


@dataclass(frozen=True)
class _CTestResourceRequirement:
    """The slots of one type of resource that one of a test's RESOURCE_GROUPS needs."""

    group: int
    type: str
    slots: int


@dataclass(frozen=True)
class CTestResourceRequest:
    """The resources that a test's RESOURCE_GROUPS require, and those that the file offers."""

    groups: int
    requirements: Sequence[_CTestResourceRequirement]
    offered: Mapping[_Resource, int]

    @classmethod
    def of(cls, binary: Binary) -> Self | None:
        """Return the test's request, or None without a resource file, as CTest then ignores it."""
        if not (path := binary.properties.get(SPEC_FILE)):
            return None
        groups = binary.properties.get("RESOURCE_GROUPS", ())
        requirements = [
            _CTestResourceRequirement(number, each[".type"], each["slots"])
            for number, group in enumerate(groups)
            for each in group["requirements"]
        ]
        return cls(len(groups), requirements, read_resources(Path(path)) if groups else {})

    def shortage(self) -> str:
        """Return a message if the resource file can never satisfy the test, or else nothing."""
        for kind in dict.fromkeys(each.type for each in self.requirements):
            own = [each for each in self.requirements if each.type == kind]
            if _place(own, Counter(self.offered)) is None:
                wanted = " + ".join(str(each.slots) for each in own)
                offers = [str(slots) for (of, _), slots in self.offered.items() if of == kind]
                return (
                    f"the test's RESOURCE_GROUPS need {wanted} slots of {kind}, "
                    f"and the resource file has {' + '.join(offers) or 'none'}"
                )
        return ""


def gets_gpus_from_ctest(binary: Binary) -> bool:
    """Tell whether a resource file gives the test its GPUs. That file need not exist yet."""
    groups = binary.properties.get("RESOURCE_GROUPS", ())
    kinds = (each[".type"] for group in groups for each in group["requirements"])
    return bool(binary.properties.get(SPEC_FILE)) and any("gpu" in kind for kind in kinds)


def read_resources(path: Path) -> dict[_Resource, int]:
    """Return the slots of each resource. Raise an error for a file that CTest would refuse."""
    try:
        spec = msgspec.json.decode(path.read_text("utf-8-sig"), type=_CTestResourceFile)
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise InvalidTestRegistration(
            f"CTest's resource file {path.name} cannot be used: {why}. Correct the file, or the "
            "path that CTEST_RESOURCE_SPEC_FILE or GENERATED_RESOURCE_SPEC_FILE gives for it."
        ) from None
    kinds = (item for machine in spec.local for item in machine.items())
    return dict(sorted(((kind, e.id), e.slots) for kind, entries in kinds for e in entries))


def _place(
    requirements: Sequence[_CTestResourceRequirement], free: Counter[_Resource]
) -> list[tuple[_CTestResourceRequirement, str]] | None:
    """Give each requirement one resource, the largest first and on the emptiest, as CTest does."""
    if not requirements:
        return []
    first, *rest = sorted(requirements, key=lambda each: -each.slots)
    # Resources that are equally full are alike, so one of them is enough to try.
    fitting = {n: id for (of, id), n in reversed(free.items()) if of == first.type}
    for slots in sorted((n for n in fitting if n >= first.slots), reverse=True):
        left = free.copy()
        left[first.type, fitting[slots]] -= first.slots
        if (placed := _place(rest, left)) is not None:
            return [(first, fitting[slots]), *placed]
    return None


class CTestResourceAllocator:
    """The allocator of CTest's resource slots.

    They are parts of the host, so all cells share it.
    """

    def __init__(self) -> None:
        self._used: Counter[_Resource] = Counter()
        self._freed = asyncio.Event()

    async def take(self, request: CTestResourceRequest, held: ExitStack) -> dict[str, str]:
        """Wait for the slots, keep them while `held` lasts, and return CTest's variables."""
        while (placed := _place(request.requirements, self._free(request))) is None:
            self._freed.clear()
            await self._freed.wait()
        taken: Counter[_Resource] = Counter()
        by_group: dict[int, dict[str, list[str]]] = {n: {} for n in range(request.groups)}
        for each, id in placed:
            taken[each.type, id] += each.slots
            by_group[each.group].setdefault(each.type, []).append(f"id:{id},slots:{each.slots}")
        self._used += taken
        held.callback(self._give_back, taken)
        variables = {GROUP_COUNT_VARIABLE: str(request.groups)}
        for number, kinds in by_group.items():
            name = f"CTEST_RESOURCE_GROUP_{number}"
            variables[name] = ",".join(sorted(kinds))
            variables |= {f"{name}_{kind.upper()}": ";".join(ids) for kind, ids in kinds.items()}
        return variables

    def _free(self, request: CTestResourceRequest) -> Counter[_Resource]:
        return Counter({key: slots - self._used[key] for key, slots in request.offered.items()})

    def _give_back(self, taken: Counter[_Resource]) -> None:
        self._used -= taken
        self._freed.set()
