"""One try of a step under limits: it takes a permit if its service has a limit, and reports its usage afterwards.

A call that is refused waits in place for a moment, since a suspension costs a replay. If room is further off, or other
runs are in the service's line, the run joins that line, and holds no slot until it is woken.
"""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass

from persistence.model.entries import new_token
from persistence.permits import Answer, Asking, Permit, limit_gate
from persistence.redis.scripts import Verdict
from runner.execution.budgets import check_budget
from runner.execution.calls.call import Call, Release
from runner.execution.waits.service import LIMIT, wait_for_service

POLL_SECONDS = 0.02  # for a call in flight to end


class UsageByCall(dict[str, Counter[str]]):
    """By step key, what the present try of each call has used, if a limit may count it."""


@dataclass
class _LimitWait:
    """How an attempt has fared at one service's limit."""

    turn_ends: float = 0  # until then, its calls need not join the line again
    has_joined: bool = False  # one of its calls is to wait in the line, so the others need not wait in place


class _LimitWaits(dict[str, _LimitWait]):
    pass


async def ask_limit(call: Call) -> Release | None:
    """The gate of a tenant's step, and of one whose service has a limit."""
    attempt, service, tenant = call.attempt, call.step.service, call.attempt.claim.flow.tenant
    permit = await _take_permit(call, service) if service and attempt.may_be_limited(service) else None
    if not (permit or tenant):
        return None
    metered = attempt.parts[UsageByCall]
    metered[call.step_key] = Counter()

    async def release(_: BaseException | None) -> None:
        if (usage := metered.pop(call.step_key)) or permit:
            await call.mode.store(lambda: attempt.persister.end_call(attempt.lease, tenant, permit, usage))

    return release


async def _take_permit(call: Call, service: str) -> Permit | None:
    attempt, place, permit = call.attempt, call.place, Permit(new_token(), service)
    at_limit = attempt.parts[_LimitWaits].setdefault(service, _LimitWait())
    patience = attempt.patience_at_limit()
    gives_up_at = time.monotonic() + patience
    if patience == math.inf:
        at_limit.turn_ends = math.inf
    while (answer := await _ask(call, permit, at_limit)).verdict is Verdict.REFUSED:
        pause = answer.wait or POLL_SECONDS
        if answer.behind_others or at_limit.has_joined or time.monotonic() + pause > gives_up_at:
            at_limit.has_joined = True
            place.check()
            raise wait_for_service(place, call.step.name, service, LIMIT, limit_gate(service))
        await call.mode.until(lambda: place.stopped or attempt.draining, pause)
        place.check_may_start(despite_waits=call.began_before_waits or call.approved)
        await check_budget(call)

    if answer.verdict is Verdict.MISSING:
        return None
    attempt.require(answer.verdict, f"a permit to call {service}")
    at_limit.has_joined = False
    if answer.was_woken:  # or a fan-out would be replayed for each of its calls
        at_limit.turn_ends = time.monotonic() + max(patience, attempt.elapsed())
    return permit


async def _ask(call: Call, permit: Permit, at_limit: _LimitWait) -> Answer:
    attempt = call.attempt
    asking = Asking(permit, attempt.lease_seconds, time.monotonic() < at_limit.turn_ends, attempt.leeway)
    try:
        return await call.mode.store(lambda: attempt.persister.take_permit(attempt.lease, asking))
    except asyncio.CancelledError:  # raised once the store has answered, perhaps with the permit
        await call.mode.store(lambda: attempt.persister.end_call(attempt.lease, None, permit, {}))
        raise
