"""The steps of triage, in order.

Each step is applied to every failure before the next step begins. If the time budget runs out, all
failures therefore have their most useful answers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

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
    """The sequence of triage steps, and the failures that it is applied to."""
    leads: list[Lead]
    good: str | None
    """This is the commit that the user knows to be good."""
    past: Sequence[PastRun]
    compilers: Versions
    """If the user lists compilers, they are bisected instead of the versions that can be installed.
    """
    reduce_by: float | None
    """Reductions must end by this time. It is None if the user asked for none."""

    def run(self, inquiry: Inquiry) -> None:
        """Apply every step to the failures. Raise Stopped if time runs out or a signal arrives."""
        inquiry.say(f"{counted(len(self.leads), 'failure')} to look into")
        share_cases(inquiry, self.leads)
        inquiry.lab.each(lambda lead: confirm(inquiry, lead), self.leads)
        self._apply(inquiry, self._bisect_commits, lambda lead: not inquiry.good_ids(lead))
        self._apply(inquiry, locate, _is_unexplained)
        self._merge(inquiry, are_twins)
        self._apply(inquiry, blame_build, lambda lead: bool(lead.job))
        self._apply(inquiry, blame_case, _is_unexplained)
        self._apply(inquiry, self._bisect_commits, lambda lead: not lead.asked_history)
        self._merge(inquiry, have_one_cause)
        self._apply(inquiry, settle)
        self._apply(inquiry, partial(bisect_versions, given=self.compilers))
        self._apply(inquiry, bisect_passes, lambda lead: lead.kind in _MAY_BE_THE_OPTIMISER)
        if self.reduce_by:
            self._reduce(inquiry, self.reduce_by)

    def _apply(
        self,
        inquiry: Inquiry,
        step: Callable[[Inquiry, Lead], None],
        wanted: Callable[[Lead], bool] = lambda _: True,
    ) -> None:
        """Apply one step, in parallel, to each failure that reproduces and is `wanted`."""
        leads = [lead for lead in self.leads if lead.is_steady and wanted(lead)]
        inquiry.lab.each(lambda lead: step(inquiry, lead), leads)

    def _merge(self, inquiry: Inquiry, are_same: Callable[[Lead, Lead], bool]) -> None:
        self.leads = joined(self.leads, [*inquiry.results], are_same)

    def _bisect_commits(self, inquiry: Inquiry, lead: Lead) -> None:
        lead.asked_history = True
        if good := self.good or last_green(inquiry, lead, self.past):
            bisect_commits(inquiry, lead, good)

    def _reduce(self, inquiry: Inquiry, deadline: float) -> None:
        """Reduce the failing sources one at a time, because each reduction uses all the cores."""
        leads = [lead for lead in self.leads if is_reducible(lead)]
        in_time = True
        for done, lead in enumerate(leads):
            in_time &= reduce(inquiry, lead, deadline, shared_by=len(leads) - done)
        if not in_time:
            raise Stopped


def _is_unexplained(lead: Lead) -> bool:
    """Return whether this is a test failure that nothing has explained yet."""
    return lead.stage == "test" and not (lead.kind or lead.is_source_change)
