"""Searches a history of commits for the first bad one, whatever makes a commit bad."""

from collections.abc import Callable, Collection
from pathlib import Path

from harness.system import git
from harness.triage.bisect.search import BAD, GOOD, BisectVerdict

_MOST_SKIPS = 20


def narrow_commits(
    checkout: Path,
    good: str,
    bad: str,
    probe: Callable[[str], BisectVerdict],
    suspects: Collection[str] = (),
) -> tuple[list[str], str]:
    """Return the good commits that it finds, and the earliest bad one. It probes neither end.

    The `suspects` are tried before any other commit.
    """
    goods, jump = [good], 0
    skipped: set[str] = set()
    while len(skipped) < _MOST_SKIPS and (left := _untried(checkout, goods, bad, skipped)):
        # Commits that cannot be judged come in stretches, so each skip jumps further away.
        usual = left[min(2**jump - 1, len(left) - 1)]
        commit = next((each for each in left if each in suspects), usual)
        answer = probe(commit)
        jump = 0 if answer in (GOOD, BAD) else jump + 2
        if answer is GOOD:
            goods.append(commit)
        elif answer is BAD:
            bad = commit
        else:
            skipped.add(commit)
    return goods, bad


def _untried(checkout: Path, goods: list[str], bad: str, skipped: set[str]) -> list[str]:
    """List the commits that are still to try, starting with the one that halves the range."""
    answer = git.ask(checkout, "rev-list", "--bisect-all", bad, "--not", *goods)
    commits = (line.split()[0] for line in answer.output.splitlines() if answer.ok)
    return [commit for commit in commits if commit != bad and commit not in skipped]
