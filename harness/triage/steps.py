"""The steps of triage, in order.

Every lead takes a step before any takes the next, so that a budget which runs out leaves the
most telling answers for all of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.model.changes import PastRun
from harness.model.errors import Stopped
from harness.model.findings import Kind
from harness.model.results import counted
from harness.triage.bisect.commits import bisect_commits, last_green
from harness.triage.bisect.objects import locate
from harness.triage.bisect.passes import bisect_passes
from harness.triage.bisect.versions import Versions, bisect_versions
from harness.triage.blame.builds import blame_build
from harness.triage.blame.cases import blame_case
from harness.triage.condition import settle
from harness.triage.joining import are_twins, have_one_cause, joined
from harness.triage.lead import Inquiry, Lead
from harness.triage.reduce.driver import is_reducible, reduce
from harness.triage.rerun import confirm, share_cases

_MAY_BE_THE_OPTIMISER = (Kind.COMPILER_CRASH, Kind.WRONG_CODE, None)


@dataclass(kw_only=True)
class Steps:
    leads: list[Lead]
    good: str | None
    """The commit that the user knows to be good."""
    past: Sequence[PastRun]
    compilers: Versions
    """The user's list, which takes the place of the versions that can be installed."""
    reduce_by: float | None
    """The time by which reductions have to end, if they are wanted."""

    def take(self, inquiry: Inquiry) -> None:
        """Raises Stopped."""
        inquiry.say(f"{counted(len(self.leads), 'failure')} to look into")
        share_cases(inquiry, self.leads)
        inquiry.lab.each(lambda lead: confirm(inquiry, lead), self.leads)
        self._each(inquiry, self._commits, lambda lead: not inquiry.good_ids(lead))
        self._each(inquiry, locate, _is_open_case)
        self._join(inquiry, are_twins)
        self._each(inquiry, blame_build, lambda lead: bool(lead.job))
        self._each(inquiry, blame_case, _is_open_case)
        self._each(inquiry, self._commits, lambda lead: not lead.asked_history)
        self._join(inquiry, have_one_cause)
        self._each(inquiry, settle)
        self._each(inquiry, self._versions)
        self._each(inquiry, bisect_passes, lambda lead: lead.kind in _MAY_BE_THE_OPTIMISER)
        if self.reduce_by:
            self._reduce(inquiry, self.reduce_by)

    def _each(
        self,
        inquiry: Inquiry,
        step: Callable[[Inquiry, Lead], None],
        wanted: Callable[[Lead], bool] = lambda _: True,
    ) -> None:
        leads = [lead for lead in self.leads if lead.is_steady and wanted(lead)]
        inquiry.lab.each(lambda lead: step(inquiry, lead), leads)

    def _join(self, inquiry: Inquiry, are_one: Callable[[Lead, Lead], bool]) -> None:
        self.leads = joined(self.leads, [*inquiry.results], are_one)

    def _commits(self, inquiry: Inquiry, lead: Lead) -> None:
        lead.asked_history = True
        if good := self.good or last_green(inquiry, lead, self.past):
            bisect_commits(inquiry, lead, good)

    def _versions(self, inquiry: Inquiry, lead: Lead) -> None:
        bisect_versions(inquiry, lead, self.compilers)

    def _reduce(self, inquiry: Inquiry, deadline: float) -> None:
        """One at a time, since each keeps all the cores busy."""
        leads = [lead for lead in self.leads if is_reducible(lead)]
        in_time = True
        for done, lead in enumerate(leads):
            in_time &= reduce(inquiry, lead, deadline, shared_by=len(leads) - done)
        if not in_time:
            raise Stopped


def _is_open_case(lead: Lead) -> bool:
    return lead.stage == "test" and not (lead.kind or lead.is_source_change)
