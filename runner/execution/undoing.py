"""What happens as the block of a saga is left: its writes stand, or are undone."""

import asyncio
import json
import math
from functools import partial

from persistence.model.digests import digest
from persistence.model.entries import Change, Entry
from persistence.model.waits import traits_of
from recovery.errors import ReplayDiverged
from runner.execution.attempt import Attempt
from runner.execution.caller import turnstile_here
from runner.execution.caught import reachable
from runner.execution.divergence import PROBE_WAIT_SECONDS, let_replay_go_on, refuse_if_in_doubt
from runner.execution.in_flight import in_turn, run_in
from runner.execution.isolation import fallbacks_around
from runner.execution.journal import FINISHED, places_around
from runner.execution.mode import Mode
from runner.execution.modes import AWAITING
from runner.execution.order import Turn
from runner.execution.place import NOTHING_NEW, Place
from runner.execution.rebuild import rebuild
from runner.execution.saga import Saga, Undoable, UndoableWrites, current_saga, outwards, sagas_here
from runner.execution.signals import Failing, HandBack, Recalled, Stop, Suspended, TryAgain, UndoFailed
from runner.execution.unawaited import has_unawaited
from runner.execution.warnings import warn

CLOSED, CANCELLED = "closed", "cancelled"  # the marks of a block that ended well, and of one that was cut short


def note_end(saga: Saga, error: BaseException | None) -> None:
    """Mark a block that is left with its writes standing."""
    place, attempt = saga.place, saga.place.attempt
    has_writes = saga.writes or saga.unsure  # a write that was cancelled runs on, and may end after the block
    if has_writes and not (saga.halted or saga.failure or attempt.closed or _is_ordered_undone(saga)):
        mark = CLOSED if error is None else CANCELLED if isinstance(error, asyncio.CancelledError) else None
        if mark and not _is_marked(attempt, saga.id, mark):
            field = f"{saga.id}.{mark}"
            attempt.journal.change(Change("note", field, place.note("saga", "saga", field)))


def must_store_end(saga: Saga) -> bool:
    """A cancel or a crash may come before the next step. An inner saga's end can wait for that of the outermost."""
    attempt = saga.place.attempt
    is_outermost = not (saga.halted or attempt.closed or sagas_here())
    return is_outermost and _is_marked(attempt, saga.id, CLOSED)


async def store_end(saga: Saga, mode: Mode) -> None:
    attempt, field = saga.place.attempt, f"{saga.id}.{CLOSED}"

    def store(change: Change) -> None:
        try:
            attempt.record(change)
        except Recalled:  # the saga was open when the undo was ordered
            attempt.journal.change(Change("drop", field))
            raise

    async def unless_stored() -> None:
        if change := attempt.journal.unsaved_change(field):
            await mode.store(partial(store, change))

    await in_turn(saga.place, mode, Turn("the end of a saga", digest(field), needs=[field]), unless_stored())


def must_unwind(saga: Saga, error: BaseException | None) -> bool:
    place, attempt = saga.place, saga.place.attempt
    if attempt.stop or attempt.closed or isinstance(error, GeneratorExit):
        return False
    if saga.failure and (not place.waiting or place.only_replays):
        return True
    if _is_ordered_undone(saga):
        # If the replay can go on, it may come to later writes. What is open here is then undone after those.
        return saga.halted and not _is_marked(attempt, saga.id, CLOSED)
    return isinstance(error, Exception) and not place.waiting


def _is_ordered_undone(saga: Saga) -> bool:
    return saga.place.attempt.claim.undo_ordered and not saga.place.is_undo


def _is_marked(attempt: Attempt, saga_id: str, *marks: str) -> bool:
    return any(attempt.journal.get(f"{saga_id}.{mark}") for mark in marks)


async def unwind(saga: Saga, mode: Mode, error: BaseException | None) -> None:
    """Undo the saga's writes. If this returns, the caller lets `error` propagate."""
    # A saga that blocks the event loop would wait for ever for work on it.
    turn, around = Turn("an undo"), [one for one in sagas_here() if not (one.blocks_loop and mode is AWAITING)]
    for outer in around:
        outer.in_flight.add(turn)
    try:
        await _unwind(saga, mode, error)
    finally:
        for outer in around:
            outer.in_flight.discard(turn)


async def _unwind(saga: Saga, mode: Mode, error: BaseException | None) -> None:
    place, attempt = saga.place, saga.place.attempt
    is_cut_short = _is_cut_short(saga, error)
    for task in saga.parked.copy():  # nothing would come of their answers
        task.get_loop().call_soon_threadsafe(task.cancel)
    await mode.until(lambda: not saga.in_flight or attempt.stop, math.inf)
    attempt.check()

    if _is_ordered_undone(saga) and not saga.failure:
        await _undo_all(saga, mode)
        raise Suspended(NOTHING_NEW)
    instead = None
    if saga.failure is None:
        assert isinstance(error, Exception)
        _refuse_if_unsure(saga, error)
        await refuse_if_in_doubt(place, mode)
        attempt.errors.keep(f"{saga.id}.error", place.note("saga", "saga", saga.id), error, attempt.now())
        if not _knows_every_write(saga):  # the error cut the replay short; the next pass goes on past it
            raise attempt.halt(HandBack("a saga has failed before its writes were replayed"))
    elif not isinstance(error, Exception):
        error = instead = rebuild(json.loads(saga.failure.value))

    attempt.undoing.add(saga.id)
    await let_replay_go_on(place, mode, lambda: attempt.stop or _knows_every_write(saga))
    if is_cut_short and not _knows_every_write(saga):  # the saga stays half undone, for the next try to finish
        attempt.undoing.discard(saga.id)
        return
    await _undo_all(saga, mode)
    _refuse_if_left(place, attempt.journal.undoable(saga.id))
    attempt.unfinished.discard(saga.id)
    attempt.undoing.discard(saga.id)
    for outer in outwards(saga.outer):
        outer.failed_inside.append(saga)
    attempt.errors.track(f"{saga.id}.error", error, place.trail, saga.failure is not None, partial(_retire, saga))
    if instead and not is_cut_short:
        raise instead from instead.__cause__


def _is_cut_short(saga: Saga, error: BaseException | None) -> bool:
    """Whether something outside the block has ended the replay of a failed saga.

    The block may not have come to where it failed, so the code after it must not go on with the saga's stored error.
    """
    place, turnstile = saga.place, turnstile_here(saga.place)
    if error is None or isinstance(error, Exception) or place.only_replays:
        return False
    return isinstance(error, asyncio.CancelledError) or place.over or bool(turnstile and turnstile.open)


async def _give_way_to_doubts(write: Undoable, mode: Mode) -> None:
    """For a cancel. No undo can start a step while a write is in doubt, and the replay may reach that one only later.

    If no other task ends the doubt, `write` is left to `undo_the_rest`.
    """
    attempt, key = write.place.attempt, write.entry.step_key

    def can_go_on() -> bool:
        entry, doubted = attempt.journal.get(key), _doubted_places(attempt)
        is_undone = entry is None or entry.state != "completed"
        return is_undone or not doubted or undo_place(key) in doubted or attempt.stop is not None

    await let_replay_go_on(write.place, mode, lambda: can_go_on() or attempt.probing)
    await mode.until(lambda: can_go_on() or not attempt.probing, PROBE_WAIT_SECONDS)
    if not can_go_on():
        raise Suspended(NOTHING_NEW)


def _doubted_places(attempt: Attempt) -> set[str]:
    """For each write in doubt, the outermost place around it: the agent's own, or an undo's."""
    return {places_around(fence.entry.trail)[0] for fence in list(attempt.journal.doubts.values())}


def undo_place(step_key: str) -> str:
    return digest("undo", step_key)


def _knows_every_write(saga: Saga) -> bool:
    """An undo gets its arguments only from a pass that makes or replays its write."""
    journal = saga.place.attempt.journal
    return all(one.step_key in saga.writes or journal.accepts(one) for one in journal.undoable(saga.id, FINISHED))


async def undo_the_rest(place: Place, mode: Mode) -> None:
    """For a cancel: the open sagas whose blocks the agent did not leave, as those in tasks that it left behind."""
    attempt = place.attempt
    for write in _in_undo_order(attempt, attempt.parts[UndoableWrites]):
        if _is_open(attempt, write.entry):
            await _undo(write, mode)
    _refuse_if_left(place, open_writes(attempt))


def open_writes(attempt: Attempt, *ends: str) -> list[Entry]:
    return [entry for entry in attempt.journal.undoable() if _is_open(attempt, entry, *ends)]


def check_sagas_ended(place: Place) -> None:
    """Called once the agent has returned."""
    for saga_id in place.attempt.unfinished.copy():
        _refuse_if_left(place, place.attempt.journal.undoable(saga_id))
    for entry in open_writes(place.attempt, CANCELLED)[:1]:
        warn(place, f"The run has ended in the middle of a saga, so step {entry.name} stands without the rest.", entry)
    warn_of_begun_writes(place, CANCELLED)


def warn_of_begun_writes(place: Place, *ends: str) -> None:
    """The run is about to end. An idempotent write may have applied in a saga that did not end well."""
    attempt, journal = place.attempt, place.attempt.journal
    for write in journal.undoable(states=("started",)):
        extra = write.extra or {}
        call = extra.get("by", write.step_key)
        outcomes = filter(None, (journal.get(f"{call}.{suffix}") for suffix in ("error", "fallback")))
        was_handled = any(outcome.state != "cancelled" for outcome in outcomes)
        if _is_open(attempt, write, *ends) and not (was_handled or extra.get("spent")):
            warn(place, f"Step {write.name} may have applied, but has no result to undo. Check it by hand.", write)


def _is_open(attempt: Attempt, write: Entry, *ends: str) -> bool:
    """Whether a saga around it has not ended well, nor with one of the marks in `ends`."""
    return not all(_is_marked(attempt, id, CLOSED, *ends) for id in (write.extra or {})["sagas"])


def _refuse_if_unsure(saga: Saga, error: Exception) -> None:
    """A write that may have applied has no result to undo. So it is tried again for as long as it can be."""
    attempt, causes = saga.place.attempt, reachable(error, implicit=False)
    if not any(id(one) in causes for one in saga.unsure):
        return
    for place in saga.place.outwards():
        if place.tries_again and place.tries_again(error):
            raise TryAgain(error, place.id)
    if attempt.retry.covers(error) and attempt.claim.failures + 1 < attempt.retry.attempts:
        raise attempt.halt(Failing(error, saga.place.lineage))


async def _undo_all(saga: Saga, mode: Mode) -> None:
    for write in _in_undo_order(saga.place.attempt, saga.writes):
        if _is_ordered_undone(saga):
            await _give_way_to_doubts(write, mode)
        await _undo(write, mode)


def _in_undo_order(attempt: Attempt, writes: dict[str, Undoable]) -> list[Undoable]:
    """Newest first. But an undo with a write in doubt goes before all, since no other can start a step until then."""
    doubted = _doubted_places(attempt)

    def urgency(write: Undoable) -> tuple[bool, int]:
        return undo_place(write.entry.step_key) in doubted, write.entry.finished_at or write.entry.started_at

    return sorted(writes.copy().values(), key=urgency)[::-1]


async def _undo(write: Undoable, mode: Mode) -> None:
    attempt, key = write.place.attempt, write.entry.step_key
    entry = attempt.journal.get(key)
    if entry and entry.state == "completed":
        place, outside = Place(attempt, None, undo_place(key), write.place.lineage), current_saga.set(None)
        place.undoes = entry
        try:
            args, kwargs = write.arguments()
            _refuse_if_unawaited(place, await run_in(place, mode, attempt.undo_for(write.undo), *args, **kwargs))
            change = Change("result", key, entry.but(state="undone"))
            await mode.store(lambda: attempt.record(change))
        except Suspended:
            attempt.undo_waits.update(place.waits)
            raise Suspended(place.waits) from None
        except (Stop, asyncio.CancelledError):
            raise
        except BaseException as error:
            attempt.errors.take_back(error, place.id)
            raise attempt.halt(UndoFailed(error, place.lineage)) from None
        finally:
            current_saga.reset(outside)
    attempt.undone.add(key)


def _refuse_if_unawaited(undo: Place, result: object) -> None:
    """Nothing will await the awaitables in the undo's `result`. It is passed to keep them alive for this check."""
    if undo.undoes and has_unawaited(undo):
        raise TypeError(
            f"The undo of step {undo.undoes.name} made a call that was never awaited. "
            "Make the undo an `async def` that awaits each call."
        )


def _refuse_if_left(place: Place, writes: list[Entry]) -> None:
    for write in writes:
        if not place.attempt.journal.accepts(write):
            message = f"Step {write.name} is to be undone, but the run no longer comes to it, or it has lost its undo=."
            raise place.attempt.halt(UndoFailed(ReplayDiverged(message), place.lineage))


def _retire(saga: Saga) -> None:
    """The saga's error has ended the try. The next try begins a new saga, and makes the undone writes anew."""
    journal = saga.place.attempt.journal

    def mark(field: str, flag: str, *states: str) -> None:
        if (entry := journal.get(field)) and entry.state in states:
            journal.change(Change("note", field, entry.but(extra={**(entry.extra or {}), flag: True})))
            if flag == "retired" and (emitter := saga.place.attempt.emitter):
                emitter.retired.append(field)

    for one in saga, *saga.failed_inside:
        journal.change(Change("drop", f"{one.id}.error"))
        mark(f"{one.id}.call", "retired", "completed")
    for write in journal.undoable(saga.id, FINISHED):
        mark(write.step_key, "retired", "undone")
        for field in fallbacks_around(write):  # it may hold the write's result
            if journal.get(field):
                journal.change(Change("drop", field))
    for field in saga.followers:
        mark(field, "retired", "completed")
    while saga.on_retire:
        saga.on_retire.pop()()
    for field in saga.others:  # their arguments may have come from an undone write
        if outcome := journal.get(field):
            mark(field, "spent", *traits_of(outcome).answers)
