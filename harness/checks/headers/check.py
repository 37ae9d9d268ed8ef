"""Runs the header check: each public header has to compile alone, and twice in one source."""

from collections.abc import Iterator
from functools import partial

from msgspec import structs

from harness.checks.context import CheckContext
from harness.checks.headers.compile import HeaderCompile, commands_for, compile_headers
from harness.checks.headers.excuses import HeaderExcuses
from harness.checks.headers.includers import IncluderIndex
from harness.checks.headers.public import PublicHeader, PublicHeaderFinder
from harness.cmake import CompileTemplate
from harness.model.results import CaseResult, Verdict

_NONE_FOUND = (
    "no library of the project has a public header. Name them with "
    'headers = { add = ["GLOB"] } under [project].'
)


def check_headers(context: CheckContext) -> list[CaseResult]:
    """Return a result for each public header that the run asks for."""
    if not (headers := PublicHeaderFinder(context).find()):
        context.note(_NONE_FOUND)
        return [context.result(None, Verdict.SKIPPED, _NONE_FOUND)]
    compiled = [each for each in headers if not each.why_skipped and any(_commands(context, each))]
    wanted = [each for each in compiled if context.wants(each.case)]
    includers = IncluderIndex(context, (header.path for header in headers))
    twice = partial(_compile_twice, context, includers)
    ends = dict(zip(wanted, context.in_parallel(twice, wanted), strict=True))
    if not all(end.ok for end in ends.values()):
        # What excuses a header depends on the others, and must not depend on the selection.
        rest = [each for each in compiled if each not in ends]
        ends |= zip(rest, context.in_parallel(twice, rest), strict=True)
    reached = {path for end in ends.values() for path in end.read}
    excuses = HeaderExcuses(context, includers, reached)

    def judge(header: PublicHeader) -> CaseResult:
        if header not in ends or not context.wants(header.case):
            why = header.why_skipped or "the cell has no compiler for its language"
            return context.result(header.case, Verdict.SKIPPED, why)
        result = _result(context, header, ends[header], excuses)
        return structs.replace(result, seconds=round(ends[header].ended.seconds, 3))

    return context.in_parallel(judge, headers)


def _commands(context: CheckContext, header: PublicHeader) -> Iterator[CompileTemplate]:
    """Yield each different way in which a user may compile the header."""
    seen = set()
    for library in header.libraries:
        for command in commands_for(header.path, library.commands, context.languages_of(library)):
            if (flags := tuple(command.for_files("", ""))) not in seen:
                seen.add(flags)
                yield command


def _compile_twice(
    context: CheckContext, includers: IncluderIndex, header: PublicHeader
) -> HeaderCompile:
    """Return the first compile that succeeds, or else the likeliest one.

    No other language can make up for one in which the project itself uses the header.
    """
    first, *others = _commands(context, header)
    if (likeliest := compile_headers(context, first, [header.path] * 2)).ok:
        return likeliest
    if first.language in includers.languages_using(header.path):
        others = [command for command in others if command.language == first.language]
    ends = (compile_headers(context, command, [header.path] * 2) for command in others)
    return next((end for end in ends if end.ok), likeliest)


def _result(
    context: CheckContext, header: PublicHeader, twice: HeaderCompile, excuses: HeaderExcuses
) -> CaseResult:
    if twice.ok:
        return context.result(header.case, Verdict.PASSED)
    once = compile_headers(context, twice.command, [header.path])
    failed, library = twice if once.ok else once, header.libraries[0].name
    if not header.is_added and (excuse := excuses.excuse(header, failed)):
        return context.result(header.case, Verdict.SKIPPED, excuse)
    if once.ok:
        why = f"{header.case} cannot be included twice. Give it an include guard."
    elif excuses.compiles_in_library(header, failed):
        why = (
            f"{header.case} compiles within {library}, but not for its users. It needs an include "
            "directory, a define or a standard that is PRIVATE there. Make that PUBLIC."
        )
    else:
        why = (
            f"{header.case} does not compile alone. Have it include what it uses. If it is not "
            "meant to stand alone, list it under `skip` in `headers`."
        )
    return context.result(header.case, Verdict.FAILED, failed.explained(why), failed.ended.output)
