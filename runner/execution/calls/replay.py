"""The second stage: answer a call from the journal, if an earlier pass has left its outcome there.

An outcome is a denied approval, an error that the agent caught, a fallback or a result. They are looked for in that
order. Only the result is shared between calls with one key, so only it is looked up under the step key.
"""

import math
from functools import partial
from typing import Any, Final

from persistence.errors import Conflict, InvalidInput
from persistence.model.entries import Entry
from runner.execution.calls import doubts, results, writes
from runner.execution.calls.approve import replay_decision
from runner.execution.calls.call import Call
from runner.execution.calls.entries import isolation_site
from runner.execution.divergence import before_anything_new, explain_change
from runner.execution.journal import FINISHED
from runner.execution.warnings import warn

NEW: Final = object()
"""What `replay` returns for a call that has no outcome yet."""


async def replay(call: Call) -> Any:
    """Return or raise the call's journaled outcome, or return `NEW`. Follow it with `release_step_key`."""
    attempt, journal = call.attempt, call.attempt.journal
    if call.is_write:
        writes.arrived(call)
    if call.step.approval or journal.waited_names:
        replay_decision(call)
    if failed := journal.get(call.error_field):
        await _replay_error(call, failed)
    if journal.get(f"{call.slot.id}.fallback") and (fallback := (site := isolation_site(call)).journaled_fallback()):
        results.note_replayed(call, fallback)
        return await site.replay(fallback, call.step.isolate, call.mode)

    if not _take_step_key(call):
        await call.mode.until(partial(_take_step_key, call), math.inf)
    attempt.moves += 1
    attempt.check()
    if call.is_write:
        await doubts.end_doubt(call)
    if (entry := journal.get(call.step_key)) and entry.state in FINISHED:
        try:
            return _replay_result(call, entry)
        except InvalidInput as misfit:
            await doubts.reject_result(call, entry, misfit)

    # A cancel with undo drops the error that ended the last try. The undos still need what that call changed.
    if call.place.only_replays and (dropped := journal.get(f"{call.error_field}.dropped")):
        results.note_replayed(call, dropped)
        results.restore_changes(call)
    # A fallback that has begun is not new: it has its own steps to replay.
    if not (call.step.isolate and isolation_site(call).has_failed()):
        call.turn.repeats = call.slot.repeats
        await before_anything_new(call.place, call.mode, call.turn)
    journal.check_room()
    return NEW


def release_step_key(call: Call) -> None:
    attempt = call.attempt
    if attempt.busy_keys.get(call.step_key) is call:
        attempt.keep_usage(call.step_key)
        del attempt.busy_keys[call.step_key]


def _take_step_key(call: Call) -> bool:
    """Concurrent calls with one key take turns, so that the later ones find the first one's result."""
    return call.attempt.busy_keys.setdefault(call.step_key, call) is call


async def _replay_error(call: Call, failed: Entry) -> None:
    if failed.state == "failed":  # else the call was cancelled
        results.note_replayed(call, failed)
    await call.attempt.errors.replay(call.error_field, call.mode, partial(warn, call.place, about=failed))


def _replay_result(call: Call, entry: Entry) -> Any:
    if entry.resolved_by:
        call.step.check_resolved(entry.value)
    if call.key:
        call.key.warn_if_lent(entry)
    if call.is_write and entry.digest != (arguments := call.arguments.serialised()).digest:
        change = explain_change(entry.arguments, arguments.stored)
        raise Conflict(f"Step {call.step.name} was already made with this key and other arguments: {change}.")
    value = results.load(call, entry)
    if call.is_write:
        writes.replayed(call, entry, value)
    else:
        call.attempt.journal.replayed(entry)
    return value
