"""Each check of a service's rate and usage limit is shown to fail, and to allow what the docs allow."""

from types import SimpleNamespace

import pytest

from tests.chaos.faults import Blow, Outage
from tests.chaos.meter_checker import METER_CHECKS, Metering, meter_pressure
from tests.chaos.plan import METERED, RATED
from tests.chaos.world import Deed

CHILD, DAEMON, OTHER = 11, 10, 21
FOUR = (20, 20.1, 20.2, 20.3)  # calls at these times fill either limit


def calls(service, *times, **faults):
    """Each of `times` is that of a quick call, or says when a call was asked for, was made and returned."""
    deeds = [
        Deed("run", what, ticket, 1, CHILD, DAEMON, at)
        for ticket, own in enumerate(times)
        for what, at in zip(("ask", service, "return"), _moments(own), strict=False)
    ]
    return Metering([], deeds, **faults)


def _moments(own):
    return own if isinstance(own, tuple) else (own - 0.01, own, own + 0.01)


SOUND = {
    "a full rate": calls(RATED, *FOUR, 21.01),
    "a caller that was descheduled with its permit": calls(RATED, (18, 20.4, 20.5), *FOUR),
    "permits that went with a primary": calls(RATED, *FOUR, 20.9, outages=[Outage(19.9, 20.8)]),
    "a full usage limit": calls(METERED, *FOUR, 21.01),
    "a call that was in flight at the limit": calls(METERED, *FOUR, (20.25, 20.4, 20.5)),
    "usage that was counted late": calls(METERED, (19.9, 20, 20.6), *FOUR[1:], 20.4),
    "usage that went with its worker": calls(METERED, (19.9, 20), *FOUR[1:], 20.4),
    "usage that Redis did not take": calls(METERED, *FOUR, 20.4, outages=[Outage(19, 20.05)]),
    "calls that timed out in a freeze": calls(METERED, *FOUR, 20.4, blows=[Blow(DAEMON, 13, 19)]),
}
WRONG = {
    "surveys that did not complete": {
        "left in the line": Metering([SimpleNamespace(id="run", status="waiting", reason=None)], []),
    },
    "rates of services passed": {
        "five in a second": calls(RATED, *FOUR, 20.9),
        "long after an outage": calls(RATED, *FOUR, 20.9, outages=[Outage(1, 2)]),
    },
    "usage limits passed": {
        "a call at the limit": calls(METERED, *FOUR, 20.9),
        "another process's freeze": calls(METERED, *FOUR, 20.9, blows=[Blow(OTHER, 15, 21)]),
    },
}


def failed_checks(metering):
    return [name for name, check in METER_CHECKS.items() if any(check(metering))]


@pytest.mark.parametrize("how", SOUND)
def test_sound_calls_pass(how):
    assert failed_checks(SOUND[how]) == []


@pytest.mark.parametrize(("check", "how"), [(check, how) for check in METER_CHECKS for how in WRONG[check]])
def test_wrong_calls_fail_their_check_and_no_other(check, how):
    assert failed_checks(WRONG[check][how]) == [check]


@pytest.mark.parametrize("service", [RATED, METERED])
def test_only_the_call_that_fills_a_limit_counts_as_pressure(service):
    assert sum(meter_pressure(calls(service, *FOUR)).values()) == 1
