"""One process's permits to call services that have limits. lua/shared/permits.lua has the rules."""

from collections.abc import Mapping
from typing import NamedTuple

from persistence.errors import StoreUnavailable
from persistence.model.entries import Lease
from persistence.model.records import to_microseconds
from persistence.redis.scripts import Scripts, Verdict

RENEWALS_PER_CALL = 1000
LARGEST_AMOUNT = 10**15  # a meter adds up doubles


class Permit(NamedTuple):
    token: str
    service: str


class Asking(NamedTuple):
    """A request for a permit."""

    permit: Permit
    seconds: float  # after which the permit lapses, unless it is renewed
    in_turn: bool  # the run has just had its turn in the line, and need not join it again
    leeway: float  # the share of a rate's period that a call may take to reach the service


class Answer(NamedTuple):
    """MISSING if the service has no limit. REFUSED comes with the seconds until there may be room, if that is known."""

    verdict: Verdict
    wait: float | None = None
    behind_others: bool = False
    was_woken: bool = False  # the run got the permit after it was woken from the line


def limit_gate(service: str) -> str:
    """The name of the line at a service's limit. It must match `limit_gate` in lua/shared/permits.lua."""
    return f"\t{service}"


class Permits:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts
        self._held: set[Permit] = set()
        self._unreturned: set[Permit] = set()

    def take(self, lease: Lease, asking: Asking) -> Answer:
        verdict, wait, was_woken = self._scripts.call(
            "take_permit_if_room",
            run_id=lease.run_id,
            token=lease.token,
            service=asking.permit.service,
            permit=asking.permit.token,
            lease=to_microseconds(asking.seconds),
            in_turn=asking.in_turn,
            leeway=asking.leeway,
        )
        if verdict is Verdict.OK:
            self._held.add(asking.permit)
        return Answer(verdict, wait / 1e6 if wait and wait > 0 else None, wait == -1, bool(was_woken))

    def end_call(self, tenant: str | None, permit: Permit | None, usage: Mapping[str, int]) -> None:
        """Count the call's usage, and return its permit. If that fails, the permit is left to `return_late`."""
        self._held.discard(permit)
        token, service = permit or ("", "")
        used = [(name, max(0, min(amount, LARGEST_AMOUNT))) for name, amount in usage.items()]
        try:
            self._scripts.call("end_call", tenant=tenant or "", service=service, permit=token, used=used)
        except StoreUnavailable:
            if permit:
                self._unreturned.add(permit)
            raise

    def return_late(self) -> None:
        """Return the permits that `end_call` could not, or a short outage would block a service for a whole lease.

        Their usage is not sent again, since it may have been counted already.
        """
        for permit in list(self._unreturned):
            self._scripts.call("end_call", tenant="", service=permit.service, permit=permit.token, used=[])
            self._unreturned.discard(permit)

    def renew(self, seconds: float) -> None:
        held = list(self._held)
        for start in range(0, len(held), RENEWALS_PER_CALL):
            batch = held[start : start + RENEWALS_PER_CALL]
            self._scripts.call_urgently("renew_permits", lease=to_microseconds(seconds), permits=batch)
