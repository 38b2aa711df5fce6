"""What a write does beyond a read: it reports to the check for skipped writes, and to the sagas around it."""

import asyncio
import inspect
from contextlib import suppress
from copy import deepcopy
from typing import Any

from persistence.model.entries import Change, Entry
from runner.execution import divergence
from runner.execution.arguments import Arguments
from runner.execution.calls.call import Call
from runner.execution.calls.entries import started_entry, with_extra
from runner.execution.calls.results import as_stored
from runner.execution.debts import CLEAN_UP, kinds_of
from runner.execution.definition import StepDefinition
from runner.execution.saga import Undoable, UndoableWrites
from runner.execution.warnings import refuse, warn


def copy_arguments(step: StepDefinition, arguments: Arguments) -> dict[int, Any]:
    """Copies for the undo, by the ids of the originals, which the agent may go on to change."""
    copies = dict[int, Any]()
    for name, value in step.given(step.bind(arguments.args, arguments.kwargs)).items():
        if name not in step.ignore:
            with suppress(Exception):  # a model may hold a lock or a connection
                deepcopy(value, memo := dict[int, Any]())
                copies |= memo  # the memo also has the items of *args and **kwargs
    return copies


def arrived(call: Call) -> None:
    """Called first, whether the write is then replayed or made."""
    if call.sagas and inspect.iscoroutinefunction(call.step.undo) and any(one.blocks_loop for one in call.sagas):
        raise TypeError(f"The undo of step {call.step.name} is async, so write `async with saga():` around it.")
    if call.step.effect == "idempotent":  # replayed or made again, it keeps its step key, so it is not skipped
        call.place.debts.pay(call.step_key)


async def refuse_if_diverged(call: Call) -> None:
    """Called before a write that no pass has begun."""
    _warn_if_it_repeats_a_doubt(call)
    # An undone write is made anew at its old position, before what the earlier try went on to do.
    since = max(saga.remade_at for saga in call.sagas) if call.sagas and call.step.undo else 0
    await divergence.refuse_if_diverged(call.place, call.mode, started_entry(call), since)


def _warn_if_it_repeats_a_doubt(call: Call) -> None:
    """A write that fell into doubt never stored its changes to its arguments, such as taking its work off a list."""
    before = call.slot.entry_before()
    if before is None or before.state == "undone" or not (before.resolved_by or "probed" in (before.extra or ())):
        return
    if names := " or ".join(call.arguments.mutable()):
        message = (
            f"Step {before.name} is called again with the arguments of a call that was in doubt. "
            f"If that one changed {names}, the change is lost and this repeats it. Return the new value."
        )
        warn(call.place, message, before)


def failed(call: Call, error: Exception) -> None:
    """After a transient error, an idempotent write may have applied. A saga takes any other error for a refusal."""
    if call.step.effect == "idempotent" and call.sagas:
        _mark_unsure(call, error)
        if (begun := _begun(call)) and not call.attempt.retry.covers(error):
            call.attempt.journal.change(Change("note", call.step_key, with_extra(begun, spent=True)))


def cancelled(call: Call, cancellation: asyncio.CancelledError) -> bool:
    """An idempotent write that has gone out may still apply. Returns whether a saga needs its result, to undo it."""
    if not (call.step.effect == "idempotent" and call.sagas and _begun(call)):
        return False
    _mark_unsure(call, cancellation)
    return call.step.undo is not None


def _mark_unsure(call: Call, error: BaseException) -> None:
    for saga in call.sagas:
        saga.unsure.append(error)


def _begun(call: Call) -> Entry | None:
    """The entry of an idempotent write that has started and has no result."""
    entry = call.attempt.journal.get(call.step_key)
    return entry if entry and entry.state == "started" else None


def replayed(call: Call, entry: Entry, value: Any) -> None:
    call.may_have_written = entry.effect == "once"
    call.place.debts.pay(call.step_key)
    call.attempt.journal.replayed_write(entry, by_key=call.key is not None)
    if call.maker_of(entry) == call.slot.id:
        # A `finally` block may now run with no error, around work that its clean-up has already taken back.
        if not call.in_hand and CLEAN_UP in kinds_of(entry):
            divergence.warn_of_possible_undo(call.place, entry)
        if entry.state == "undone":
            _refuse_to_build_on(call, entry)
        done(call, entry, value)


def _refuse_to_build_on(call: Call, undone: Entry) -> None:
    """An undone write replays only on the way to the failure of its saga, or to a cancel."""
    has_failed = any(call.attempt.journal.get(f"{saga}.error") for saga in (undone.extra or {})["sagas"])
    if not (has_failed or call.attempt.claim.undo_ordered):
        refuse(call.place, f"Step {undone.name} has been undone, but the run would go on with its result.", undone)


def done(call: Call, entry: Entry, value: Any) -> None:
    """The write is in force, made or replayed. A later write may be its clean-up, and a saga may undo it."""
    for place in call.place.outwards():
        place.writes.append(call.step_key)
    if call.sagas and (undo := call.step.undo):
        copies = call.undo_copies or {}

        def arguments() -> tuple[tuple[Any, ...], dict[str, Any]]:
            args = (copies.get(id(one), one) for one in call.arguments.args)
            kwargs = {name: copies.get(id(one), one) for name, one in call.arguments.kwargs.items()}
            return (as_stored(call, entry, value), *args), kwargs

        call.attempt.parts[UndoableWrites][call.step_key] = write = Undoable(entry, undo, arguments, call.place)
        for saga in call.sagas:
            saga.writes[call.step_key] = write
