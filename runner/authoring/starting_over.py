"""`start_over`, which keeps the journal of a long-lived run short."""

from collections.abc import Mapping
from typing import Any, NoReturn

from runner.client.enqueueing import encode_input
from runner.client.lossless import refuse_if_lossy
from runner.execution.caller import require_place
from runner.execution.debts import COMMITMENT
from runner.execution.place import NOTHING_NEW, Place
from runner.execution.signals import StartOver, StillInDoubt, Suspended
from runner.execution.turnstile import turnstiles_around
from runner.execution.unawaited import check_all_awaited
from runner.execution.warnings import refuse


def start_over(input: Mapping[str, Any] = {}) -> NoReturn:
    """Run the agent again from the top, with this input and an empty journal. It is not awaited, and never returns."""
    place = require_place("start_over()")
    attempt, text = place.attempt, encode_input(input, "The input")
    if place.halted or attempt.ending:
        raise place.signal()
    if place.only_replays:
        raise Suspended(NOTHING_NEW)
    if obstacle := _obstacle(place):
        raise RuntimeError(f"start_over() cannot be called {obstacle}")
    attempt.check_input(text)
    refuse_if_lossy(input, "The input")
    check_all_awaited(attempt)
    for fence in list(attempt.journal.doubts.values()):
        raise attempt.halt(StillInDoubt(fence.entry.name))
    for _, skipped in place.debts.of(COMMITMENT):
        refuse(place, f"The run starts over, but has not come to {skipped.name} again, which went ahead.", skipped)
    raise attempt.halt(StartOver(text))


def _obstacle(place: Place) -> str | None:
    if place.trail:
        return "in a fan-out, a branch, an isolated function or an undo. Call it from the agent, after that has ended."
    if place.open_sagas or place.attempt.unfinished:
        return "while a saga is open. Call it after the block."
    if place.in_flight:
        return "while a step or a wait is under way in another task. Await that task first, also if it is cancelled."
    if any(turnstile.parking.waits() for turnstile in turnstiles_around(place)):
        return "while another task waits. Cancel that task first."
    return None
