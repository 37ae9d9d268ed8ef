"""Asks a binary for its cases."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from harness.model.errors import RunStopped
from harness.model.results import first_few
from harness.scheduler.resources import await_all
from harness.testing.binary import Binary
from harness.testing.discovery.mangled_names import real_names, renamed
from harness.testing.execution.start_process import start_process
from harness.testing.frameworks.base import CaseListing, TestFramework
from harness.testing.not_run import reason_not_to_run
from harness.testing.process.launch import TestLaunch
from harness.testing.program import TestProgram
from harness.testing.scheduling.leasing import take_lease


async def list_binary(
    program: TestProgram, framework: TestFramework
) -> tuple[CaseListing | None, float]:
    """Return the program's cases, or None if it cannot list them, and the seconds that took."""

    def list_cases(launch: TestLaunch) -> CaseListing | None:
        # The lines that a listing runs must not count as covered.
        env = {**launch.env, "GCOV_PREFIX": str(program.context.scratch / "listed")}
        return framework.list_cases(replace(launch, env=env, sanitizer=None))

    for may_share_gpu in (True, False):
        lease = await take_lease(program, math.inf, may_share_gpu=may_share_gpu)
        started = asyncio.get_running_loop().time()
        listing, ran = await start_process(program, lease, list_cases, ())
        if program.context.stop.is_set():
            raise RunStopped
        if (listing and listing.cases) or not ran.has_shared_gpu:
            break
    return listing, asyncio.get_running_loop().time() - started


async def with_real_case_names(programs: Sequence[TestProgram]) -> list[Binary] | None:
    """Return the binaries with the real cases in place of the names that discovery mangled.

    Return None if it mangled none.
    """
    by_file: defaultdict[str, list[TestProgram]] = defaultdict(list)
    for program in programs:
        binary, framework = program.binary, program.binary.framework
        if framework and binary.cases and framework.hides_mangled_names(program.command):
            by_file[binary.command[0]].append(program)
    if not by_file:
        return None
    found = await await_all(map(_repaired, by_file.values()))
    # CTest never lists a binary, so its tests must not find what a listing wrote.
    await asyncio.to_thread(programs[0].context.files.restore)
    if not (changed := {old: new for each in found for old, new in each.items()}):
        return None
    return [new for each in programs if (new := changed.get(each.binary, each.binary))]


async def _repaired(programs: Sequence[TestProgram]) -> dict[Binary, Binary | None]:
    """Return the replacement for each binary of one file that has mangled names."""
    usable = (p for p in programs if not (p.runs_whole or p.related or reason_not_to_run(p, None)))
    if not ((program := next(usable, None)) and program.binary.framework):
        return {}
    listing, _ = await list_binary(program, program.binary.framework)
    registered = [case for each in programs for case in each.binary.cases]
    if not (listing and (names := real_names(registered, listing.cases, listing.disabled))):
        return {}
    real = list(dict.fromkeys(case for cases in names.values() for case in cases))
    program.context.note(
        f"discovery mangled the name of {first_few(real)} in {program.binary.name}, so CTest "
        "may pass without running that. The harness runs it. Rename it to have CTest do so too."
    )
    return renamed([each.binary for each in programs if not each.binary.whole], names)
