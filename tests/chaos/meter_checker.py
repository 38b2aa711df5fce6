"""Holds the surveys' calls to their services' rate and usage limit. Each check yields its breaches.

The ledger does not say when Redis gave a permit or counted a call's usage, and a process may be descheduled at any
point. But a deed comes before and after each of those moments. So a window counts only the calls that must lie in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

from runner import Run
from tests.chaos.faults import Blow, Outage
from tests.chaos.plan import METERED, METERED_WORDS_A_SECOND, RATED, RATED_CALLS_A_SECOND, WORDS_A_CALL
from tests.chaos.world import Deed

RECOVERY_SECONDS = 5  # after a fault, until every process has found that Redis answers again


class Call(NamedTuple):
    """Its permit was taken between `asked` and `made`, and its usage was counted between `made` and `returned`."""

    asked: float
    made: float
    returned: float
    run: str


@dataclass(frozen=True)
class Metering:
    runs: list[Run]
    deeds: list[Deed]  # those of one call have the same item
    outages: Sequence[Outage] = ()
    blows: Sequence[Blow] = ()

    def calls_to(self, service):
        """Without those that Redis may not have answered, which a limit need neither count nor hold."""
        calls = []
        for deed in self.deeds:
            if deed.what == service:
                asked, returned = (self._times.get((deed.run, deed.item, what), inf) for what in ("ask", "return"))
                faults = [*self.outages, *(blow for blow in self.blows if blow.victim in (deed.pid, deed.daemon))]
                end = deed.at if returned == inf else returned
                if not any(fault.start <= end and asked <= fault.end + RECOVERY_SECONDS for fault in faults):
                    calls.append(Call(asked, deed.at, returned, deed.run))
        return calls

    @cached_property
    def _times(self):
        return {(deed.run, deed.item, deed.what): deed.at for deed in self.deeds}


def unfinished(metering):
    for run in metering.runs:
        if run.status != "completed":
            yield run.id, f"it is {run.status} ({run.reason})"


def rates_passed(metering):
    for call, count in _calls_in_windows(metering):
        if count > RATED_CALLS_A_SECOND:
            yield call.run, f"it made the last of {count} calls to {RATED} within a second"


def usage_limits_passed(metering):
    """A call may pass the limit, as may those in flight beside it. None may start once the limit has been reached."""
    for call, words in _words_before_calls(metering):
        if words >= METERED_WORDS_A_SECOND:
            yield call.run, f"it called {METERED}, which had counted {words} words within a second"


def meter_pressure(metering):
    """How often each limit was put to the test. Where that is 0, its check has shown nothing."""
    metered = metering.calls_to(METERED)
    return {
        "calls that filled a service's rate": sum(
            count >= RATED_CALLS_A_SECOND for _, count in _calls_in_windows(metering)
        ),
        "calls that filled a usage limit": sum(
            WORDS_A_CALL * sum(call.made - 1 < one.made <= call.made for one in metered) >= METERED_WORDS_A_SECOND
            for call in metered
        ),
    }


def _calls_in_windows(metering):
    """Each call, and how many permits were surely taken in the second that ends with it."""
    calls = metering.calls_to(RATED)
    return [(call, sum(call.made - 1 < one.asked and one.made <= call.made for one in calls)) for call in calls]


def _words_before_calls(metering):
    """Each call, and the usage that was surely counted in the second before its permit."""
    calls = metering.calls_to(METERED)
    return [
        (call, WORDS_A_CALL * sum(call.made - 1 < one.made and one.returned < call.asked for one in calls))
        for call in calls
    ]


METER_CHECKS = {
    "surveys that did not complete": unfinished,
    "rates of services passed": rates_passed,
    "usage limits passed": usage_limits_passed,
}
