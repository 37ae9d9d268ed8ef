"""Finds a kernel of a comparison in a third build, where its number or its name may differ."""

from collections import Counter
from collections.abc import Hashable, Sequence

from harness.compare.kernels.reading import SideKernel
from harness.model.comparison import KernelChange
from harness.model.kernels import function_name, kernel_identity

_Kernels = Sequence[SideKernel]
_Spills = Sequence[int | None]


class SpillTracker:
    """A kernel that spills more, with those of both sides that could be mistaken for it."""

    def __init__(self, change: KernelChange, old: _Kernels, new: _Kernels) -> None:
        self._change, self._function = change, function_name(change.name)
        self._old, self._new = self._of_function(old), self._of_function(new)
        self._identity = kernel_identity(change.name)
        self._former = kernel_identity((change.succeeds or change).name)
        named = _with_identity(self._new, self._identity)
        self._kernel = next(each for each in named if each.module.file == change.file)

    @property
    def needs_dumps(self) -> bool:
        """Return whether a case writes the kernel on either side."""
        return any(k.dump for k in (self._kernel, *_with_identity(self._old, self._former)))

    def spill_bytes_in(self, kernels: _Kernels) -> int | None:
        """Return what the kernel spills in a build, or None if it is absent or cannot be told."""
        found = self._of_function(kernels)
        step = _with_identity(found, self._identity) or _with_identity(found, self._former)
        old, new = (
            _with_identity(self._old, self._former),
            _with_identity(self._new, self._identity),
        )
        if self._change.succeeds and not step:
            # On its way from one name to the other, the kernel may have had a third.
            ours, theirs = ({kernel_identity(k.name) for k in s} for s in (self._old, self._new))
            others = ours & theirs - {self._identity, self._former}
            old, new, step = (
                [k for k in side if kernel_identity(k.name) not in others]
                for side in (self._old, self._new, found)
            )
        for key in (_file, _test):
            narrowed = [[k for k in s if key(k) == key(self._kernel)] for s in (old, new, step)]
            if all(narrowed) and self._change.former_spill_bytes in _spills(narrowed[0]):
                old, new, step = narrowed
                break
        return spill_bytes_among(self._change, *map(_spills, (old, new, step)))

    def _of_function(self, kernels: _Kernels) -> list[SideKernel]:
        alike = (k for k in kernels if k.module.architecture == self._change.architecture)
        return [each for each in alike if function_name(each.name) == self._function]


def spill_bytes_among(
    change: KernelChange, old: _Spills, new: _Spills, step: _Spills
) -> int | None:
    """Pick a kernel's spills from those of a group of kernels that names do not tell apart.

    The kernel is the one that is left when the others spill as they do on either side. Failing
    that, the group has an answer only if it is the same for all. Return None if there is none.
    """
    before, after = change.former_spill_bytes or 0, change.spill_bytes[1]
    ours, theirs = Counter(old) - Counter([before]), Counter(new) - Counter([after])
    found, lasting, others = Counter(step), ours & theirs, ours | theirs
    fitting = [each for each in found if lasting <= found - Counter([each]) <= others]
    candidates = [each for each in fitting if each in (before, after)]
    candidates = candidates or [each for each in fitting if each not in others]
    if not candidates and found - others and len(step) >= min(len(old), len(new)):
        candidates = [*found]
    known = [each for each in candidates if each is not None]
    if len(known) < len(candidates) or len({each > before for each in known}) != 1:
        return None
    return after if after in known else min(known)


def _with_identity(kernels: _Kernels, identity: str) -> list[SideKernel]:
    return [each for each in kernels if kernel_identity(each.name) == identity]


def _spills(kernels: _Kernels) -> _Spills:
    return [each.resources.spill_bytes for each in kernels]


def _file(kernel: SideKernel) -> Hashable:
    return kernel.dump.unnumbered if kernel.dump else kernel.module.file


def _test(kernel: SideKernel) -> Hashable:
    return kernel.dump and kernel.dump.test
