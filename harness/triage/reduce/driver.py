"""Reduces a failing source in stages.

The project's own text is reduced first, with the system's headers still included: it is short, and
another compiler can check that it stays valid. Only what remains is preprocessed and reduced again.
"""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness.model.errors import RunStopped
from harness.model.findings import FindingKind
from harness.model.results import counted
from harness.results import REDACTED
from harness.system.files import digest, dir_name
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.reduce import cvise
from harness.triage.reduce.sample import FailingSource, ReductionSample
from harness.triage.reduce.upstream import write_report

_SECONDS_TO_REPORT = 5
_UNSUPPORTED = "The source was not reduced: this compiler's flags are not supported."
_NO_CVISE = "C-Vise is not installed, so the source was not reduced. On Debian: apt install cvise."


def reduce_sources(triage: TriageContext, failures: list[TriagedFailure], deadline: float) -> None:
    """Reduce each source that a compiler crashes on or rejects, in its share of the time left.

    They are reduced one at a time, because each reduction uses all the cores. Raise RunStopped if
    any of them runs out of time.
    """
    kinds = (FindingKind.COMPILER_CRASH, FindingKind.REJECTED_SOURCE)
    reducible = [(f, f.step) for f in failures if f.kind in kinds and f.step and f.step.source]
    in_time = True
    for done, (failure, step) in enumerate(reducible):
        command, build = triage.command_of(failure), triage.runner.build_of(failure.example)
        if not (command and build):
            triage.note(failure, _UNSUPPORTED)
            continue
        label = dir_name(Path(command.source).stem, [failure.example.id, step.output])
        (scratch := triage.runner.scratch / label).mkdir()
        share = (deadline - time.time() - _SECONDS_TO_REPORT) / (len(reducible) - done)
        command, end = command.lenient(), time.time() + share
        in_time &= _reduce(FailingSource(triage, failure, step, command, build, scratch, end))
    if not in_time:
        raise RunStopped


def _reduce(source: FailingSource) -> bool:
    """Reduce one source and write its report. Return False if triage had to stop first."""
    if not (whole := source.whole()):
        source.note("The source was not reduced, because it does not fail as a standalone file.")
        return True
    samples, is_finished = [whole], False

    def shrink(sample: ReductionSample, *, roughly: bool) -> ReductionSample:
        smaller, in_time = _shrink(source, sample, roughly=roughly)
        samples.append(smaller)
        if not in_time:
            raise RunStopped
        return smaller

    with suppress(RunStopped):
        sample = shrink(whole, roughly=True)
        if sample.has_includes and (expanded := source.expanded(sample)):
            sample = shrink(expanded, roughly=True)
            # With the compiler's own headers cut away, another compiler may accept the text.
            sample = source.sample(sample.text, preprocessed=True) or sample
        shrink(sample, roughly=False)
        is_finished = True
    best = samples[-1] if is_finished else min(samples, key=lambda each: len(each.text))
    source.failure.reduced = write_report(source, whole, best)
    size = counted(best.lines, "line") + " and their includes" * best.has_includes
    if not cvise.is_installed():
        source.note(_NO_CVISE)
    elif is_finished:
        source.note(f"The source is reduced to {size}.")
    else:
        source.note(f"The source had been reduced to {size} when triage had to stop.")
    return is_finished


def _shrink(
    source: FailingSource, sample: ReductionSample, *, roughly: bool
) -> tuple[ReductionSample, bool]:
    """Run C-Vise once, from where an earlier triage stopped.

    Return the smaller sample, and False if time ran out.
    """
    cache = source.triage.runner.cache
    key = digest([sample.text, sample.criterion.fails, sample.criterion.says, roughly])
    text, is_finished = cache.latest(key, tuple[str, bool]) or (sample.text, False)
    if is_finished or not cvise.is_installed():
        return replace(sample, text=text), True
    result = cvise.shrink(source, replace(sample, text=text), roughly=roughly)
    if result.error:
        source.note(f"C-Vise gave up: {result.error}")
    text, is_finished = result.text, result.is_finished
    # The cache file must hold no secret, and a redacted source might fail in another way.
    has_secret = source.build.redactor.text(text).count(REDACTED) > text.count(REDACTED)
    persist = not (result.error or has_secret)
    cache.write(key, f"reducing {source.failure.file}", (text, is_finished), persist=persist)
    return replace(sample, text=text), is_finished
