"""Compares the kernels of two sides. Only the modules that differ are disassembled."""

import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from msgspec import structs

from harness.compare.kernels.diff import unified_diff
from harness.compare.kernels.line_numbers import LineEvidence
from harness.compare.kernels.matching import (
    are_identical,
    code_likeness,
    differing_pairs,
    predecessors,
)
from harness.compare.kernels.modules import DeviceModule
from harness.compare.kernels.reading import SideKernel, SideKernels, unreadable_message
from harness.compare.kernels.source_dumps import changed_sources
from harness.compare.kernels.unreached import differing_unreached, unequal_modules
from harness.kernels import (
    REFERENCE,
    CudaProgram,
    KernelListing,
    UnreadableCode,
    describe_schedule,
    readable_names,
)
from harness.model.comparison import ChangeKind, FormerKernel, KernelChange
from harness.model.results import counted, first_few, truncate_text

_MAX_NAME = 100
_NUMBERED = re.compile(r"__unnamed_\d|__internal_\d|\$|Ul.*E\d*_|__\d+$")
_INSTRUCTION = re.compile(r"    [@A-Z]")


@dataclass(frozen=True, kw_only=True)
class KernelComparison:
    """How the kernels of two sides differ, and what could not be compared."""

    changes: tuple[KernelChange, ...]
    compared: int
    errors: tuple[str, ...]
    notes: tuple[str, ...]


def compare_kernels(old: SideKernels, new: SideKernels) -> KernelComparison:
    """Compare two sides' kernels. Call this while their run's context is open."""
    return _KernelComparer(old, new).compare()


class _KernelComparer:
    """One comparison of two sides' kernels."""

    def __init__(self, old: SideKernels, new: SideKernels) -> None:
        self._old, self._new = old, new
        self._listings: dict[DeviceModule, Mapping[str, KernelListing]] = {}
        self._errors = [*old.errors, *new.errors]
        self._moved_lines = LineEvidence(old.sources, new.sources)
        self._only_lines: set[str] = set()
        self._names: dict[str, str] = {}
        self._predecessors: dict[SideKernel, SideKernel] = {}

    def compare(self) -> KernelComparison:
        old, new = self._old.by_identity(), self._new.by_identity()
        pairs = [(old.get(key, []), new.get(key, [])) for key in sorted({*old, *new})]
        unequal = [pair for pair in pairs if not are_identical(*pair)]
        self._disassemble(unequal)
        readable = [p for p in unequal if all(k.module in self._listings for k in p[0] + p[1])]
        likeness = code_likeness(lambda kernel: self._listing(kernel).text)
        differing = [e for p in readable for e in differing_pairs(*p, self._is_same, likeness)]
        if self._old.is_whole and self._new.is_whole:
            self._predecessors = predecessors(differing, likeness)
        differing += differing_unreached(
            self._old, self._new, self._listings, self._is_same, likeness
        )
        symbols = (s for pair in differing for k in pair if k for s in self._listing(k).symbols)
        self._names = readable_names(symbols, self._new.env)
        changes = [self._change(*pair) for pair in differing]
        changes += changed_sources(self._old.texts, self._new.texts)
        compared = sum(map(_count, pairs + readable)) - sum(map(_count, unequal))
        return KernelComparison(
            changes=tuple(_distinct(filter(self._is_certain, changes))),
            compared=compared + max(len(self._old.texts), len(self._new.texts)),
            errors=tuple(dict.fromkeys(self._errors)),
            notes=tuple(dict.fromkeys([*self._old.notes, *self._new.notes, *self._notes(changes)])),
        )

    def _disassemble(self, pairs: Sequence[tuple[list[SideKernel], list[SideKernel]]]) -> None:
        """Write the listings of the modules that hold these kernels, or other code that differs."""
        sides, context = (self._old, self._new), self._new.context
        # Releases may print one instruction differently, so the newer program reads both sides.
        programs = {s.disassembler for s in sides if isinstance(s.disassembler, CudaProgram)}
        disassemblers = sorted(programs, reverse=True)
        modules = {k.module: s for p in pairs for s, ks in zip(sides, p, strict=True) for k in ks}
        modules |= unequal_modules(*sides)

        def read(module: DeviceModule) -> str | None:
            side = modules[module]
            try:
                if not disassemblers:
                    raise UnreadableCode(side.disassembler)
                with context.jobserver.hold():
                    listings = module.listings(
                        disassemblers, side.roots, side.sources, context.stop
                    )
            except UnreadableCode as error:
                return unreadable_message(module.file, side.name, str(error))
            self._listings[module] = listings
            return None

        with ThreadPoolExecutor(context.jobserver.jobs) as pool:
            self._errors += filter(None, pool.map(read, modules))

    def _listing(self, kernel: SideKernel) -> KernelListing:
        return self._listings[kernel.module][kernel.resources.symbol]

    def _is_same(self, old: SideKernel, new: SideKernel) -> bool:
        ours, theirs = self._listing(old), self._listing(new)
        if _resources(old) != _resources(new) or ours.schedule != theirs.schedule:
            return False
        if len(ours.symbols) != len(theirs.symbols) or _changed_tables(ours, theirs):
            return False
        # A variable or function may have been renamed, but not exchanged for another.
        for before, after in zip(ours.symbols[1:], theirs.symbols[1:], strict=True):
            is_exchanged = before in new.module.symbols or after in old.module.symbols
            if before != after and is_exchanged and not _is_numbered(before):
                return False
        if ours.text == theirs.text:
            return True
        if self._moved_lines.explains(ours.text, theirs.text, old.name, new.name):
            self._only_lines.add(new.name)
            return True
        return False

    def _is_certain(self, change: KernelChange) -> bool:
        """Say whether a change is real. An absent kernel may be in a file that was not read."""
        lacking = {ChangeKind.ADDED: self._old, ChangeKind.REMOVED: self._new}.get(change.change)
        return not lacking or lacking.is_whole

    def _change(self, old: SideKernel | None, new: SideKernel | None) -> KernelChange:
        kernel = new or old
        assert kernel
        kind = ChangeKind.ADDED if new else ChangeKind.REMOVED
        former = self._predecessors.get(kernel)
        before, after = (
            (*_resources(each), self._listing(each).instructions) if each else (None,) * 4
            for each in (old, new)
        )
        return KernelChange(
            name=kernel.name,
            architecture=kernel.module.architecture,
            change=ChangeKind.CHANGED if old and new else kind,
            registers=(before[0], after[0]),
            spill_bytes=(before[1], after[1]),
            shared_bytes=(before[2], after[2]),
            instructions=(before[3], after[3]),
            file=kernel.module.file,
            diff=self._diff(old, new) if old and new else "",
            succeeds=FormerKernel(former.name, former.resources.spill_bytes) if former else None,
        )

    def _diff(self, old: SideKernel, new: SideKernel) -> str:
        ours, theirs = self._listing(old), self._listing(new)
        before, after = self._lines(old), self._lines(new)
        if _changed_tables(ours, theirs):
            for lines, listing in ((before, ours), (after, theirs)):
                tables = sorted(pair for pair in listing.may_read.items() if pair[1])
                lines += (f".may read {name}, with the digest {each}" for name, each in tables)
        if before == after:
            before, after = _with_schedule(before, ours), _with_schedule(after, theirs)
        return unified_diff(before, after, old.module.file, new.module.file)

    def _lines(self, kernel: SideKernel) -> list[str]:
        """Return a kernel's listing as a person reads it, below its resources."""
        listing = self._listing(kernel)
        names = ["kernel", *(truncate_text(self._names[s], _MAX_NAME) for s in listing.symbols[1:])]
        titles = ("registers", "spill bytes", "shared bytes")
        known = (pair for pair in zip(titles, _resources(kernel), strict=True) if pair[1])
        text = REFERENCE.sub(lambda found: names[int(found[1])], listing.text)
        return [*(f".{title} {number}" for title, number in known), *text.split("\n")]

    def _notes(self, changes: Sequence[KernelChange]) -> Iterable[str]:
        if names := sorted(self._only_lines):
            yield f"Only the values of __LINE__ differ in {_few(names)}, which is no change."
        changed = (c for c in changes if c.change is ChangeKind.CHANGED and c.registers[0])
        if names := sorted({change.name for change in changed if None in change.spill_bytes}):
            yield (
                f"The spills of {_few(names)} are not known. Before CUDA 12.6, a cubin does not "
                "tell spills from a local array."
            )
        if doubtful := sum(not self._is_certain(change) for change in changes):
            yield (
                f"Only one side is known to have {counted(doubtful, 'kernel')}, which may be in "
                "what could not be read of the other."
            )


def _count(pair: tuple[list[SideKernel], list[SideKernel]]) -> int:
    return max(len({(k.name, k.dump and k.dump.test) for k in side}) for side in pair)


def _resources(kernel: SideKernel) -> tuple[int | None, int | None, int]:
    return kernel.resources[1:]


def _is_numbered(symbol: str) -> bool:
    """Say whether the compiler has numbered a symbol, so that its name depends on the order."""
    return bool(_NUMBERED.search(symbol))


def _changed_tables(old: KernelListing, new: KernelListing) -> bool:
    """Say whether a table that the kernel may read has another content. A further one is none."""
    before, after = {**old.tables, **old.may_read}, {**new.tables, **new.may_read}
    names = {*old.may_read, *new.may_read}
    if any(before[name] != after[name] for name in names & before.keys() & after.keys()):
        return True
    gone = {old.may_read[name] for name in old.may_read.keys() - after.keys()} - {""}
    come = {new.may_read[name] for name in new.may_read.keys() - before.keys()} - {""}
    return bool(gone - come and come - gone)


def _with_schedule(lines: Sequence[str], listing: KernelListing) -> list[str]:
    """Append each instruction's scheduling bits, for listings that differ in nothing else."""
    bits = iter(listing.schedule)
    return [
        f"{line}  // {describe_schedule(next(bits))}" if _INSTRUCTION.match(line) else line
        for line in lines
    ]


def _distinct(changes: Iterable[KernelChange]) -> Iterable[KernelChange]:
    """Keep one of the changes that differ only in the file that holds the kernel."""
    first: dict[KernelChange, KernelChange] = {}
    for change in changes:
        key = structs.replace(change, file="", diff=change.diff.partition("\n@@")[2])
        first.setdefault(key, change)
    return first.values()


def _few(names: Sequence[str]) -> str:
    return first_few([truncate_text(name, _MAX_NAME) for name in names])
