"""Keeps a replay that has taken another path from building on it.

Before a call does anything new, it looks at the debts of its place and of the places around it: what earlier passes
did, and this one has not replayed. A concurrent call may be about to replay a debt, so each check waits for those
first. A debt that is then still open stops the run or warns, depending on its kind.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from persistence.model.entries import Entry
from recovery.classify.masking import mask
from recovery.errors import ReplayDiverged
from runner.execution.caller import is_at_rest, turnstile_here
from runner.execution.debts import CLEAN_UP, COMMITMENT, Kind
from runner.execution.interludes import interlude
from runner.execution.journal import place_of
from runner.execution.marks import step_exists
from runner.execution.mode import Mode
from runner.execution.modes import AWAITING
from runner.execution.order import Turn
from runner.execution.place import NOTHING_NEW, Place, Scope
from runner.execution.rebuild import rebuild
from runner.execution.saga import not_awaited_by_sagas, sagas_here
from runner.execution.signals import Failing, StillInDoubt, Stop, Suspended, UndoFailed, Unwind
from runner.execution.turnstile import is_catching_up
from runner.execution.warnings import refuse, warn

SIBLING_WAIT_SECONDS = 2.0  # for concurrent calls to reach what they have to replay
PROBE_WAIT_SECONDS = 300.0


class _Debt(NamedTuple):
    entry: Entry
    beyond: Place | None  # if the debt is outside the instance or branch of a known scope, that instance or branch


async def catch_up(place: Place, mode: Mode, turn: Turn) -> None:
    """Hold a call with no outcome until the tasks beside it have replayed theirs. Raises if its saga has failed."""
    if mode is AWAITING and (turnstile := turnstile_here(place)):
        with not_awaited_by_sagas(turn):  # the replay that it is held for may have an undo in it
            await turnstile.before_new(turn)
    for saga in sagas_here():
        if saga.failure and not saga.failing and not place.only_replays:
            await mode.until(lambda: saga.failing or is_at_rest(place), SIBLING_WAIT_SECONDS)  # noqa: B023
        if saga.failing:
            raise Stop("its saga has failed")
        if saga.failure and not place.only_replays:
            raise Unwind(place.id)


async def before_anything_new(place: Place, mode: Mode, turn: Turn) -> None:
    """For a step or a wait that the journal has no outcome for."""
    await catch_up(place, mode, turn)
    if place.only_replays:
        raise Suspended(NOTHING_NEW)
    if place.attempt.ending and not place.is_undo:
        raise Stop("the agent has ended")
    place.attempt.caught_up_at = place.attempt.caught_up_at or place.attempt.now()
    if place.attempt.has_waits:
        if any(one.unwinding for one in place.outwards()):  # the call got here only as a waiting task freed a lock
            raise Suspended
        if waits := interlude(place, repeats=turn.repeats):
            raise Suspended(waits)
    if place.attempt.unfinished and not place.is_undo:
        await _let_undoing_finish(place, mode)
    if _owes_anything(place) and await _outstanding(place, mode, CLEAN_UP):
        warn_of_clean_up(place)


async def refuse_if_diverged(place: Place, mode: Mode, new: Entry, since: int = 0) -> None:
    """For a new write, or a new request to a person. What began before `since` does not count."""
    if new.effect == "once" and place.attempt.claim.has_journal:
        await _wait_for_twin(place, mode, new, since)
    if not _owes_anything(place):
        return
    for kind in COMMITMENT, ("once", new.name):
        if debt := await _outstanding(place, mode, kind, since):
            _refuse_or_warn(place, new, debt, kind)
    await _warn_of_new_step_key(place, mode, new, since)


async def _wait_for_twin(place: Place, mode: Mode, new: Entry, since: int) -> None:
    """An equal write of another place may be this one, moved here. That shows when the other place ends without it."""
    journal, awaited = place.attempt.journal, place.attempt.awaited_debts
    twin = journal.twin_of(new)
    if twin and twin.started_at >= since and place_of(twin) != place.id and twin.step_key not in awaited:
        await mode.until(
            lambda: place.stopped or _has_moved(place, twin) or journal.twin_of(new) is not twin, SIBLING_WAIT_SECONDS
        )
        awaited.add(twin.step_key)


async def _warn_of_new_step_key(place: Place, mode: Mode, new: Entry, since: int) -> None:
    """A service cannot tell that an idempotent write is a repeat, if the write comes under another step key."""
    names = {kind[1] for one in place.outwards() for kind in one.debts.kinds() if kind[0] == "idempotent"}
    for name in sorted(names):
        may_be_renamed = new.effect == "idempotent" and not step_exists(name)
        kind = "idempotent", name
        if (name == new.name or may_be_renamed) and (debt := await _outstanding(place, mode, kind, since)):
            message = f"{_explain(new, [debt.entry])} If it is the same write, it now has another step key."
            warn(place, message, debt.entry, topic="new step key")


def warn_of_clean_up(place: Place, *, own: bool = False) -> None:
    """Warn of the first clean-up that the pass has not come to. With `own`, the places around it do not count."""
    entries = (
        (entry for _, entry in place.debts.of(CLEAN_UP)) if own else (one.entry for one in _debts(place, CLEAN_UP))
    )
    if entry := next(entries, None):
        warn_of_possible_undo(place, entry)


def warn_of_possible_undo(place: Place, clean_up: Entry) -> None:
    """A retry is about to build on a write, which the earlier try may have undone as it failed."""
    facts = (clean_up.extra or {})["clean_up"]
    message = (
        f"An earlier try made step {clean_up.name} in answer to an error, and may so have undone {facts['after']}, "
        "which is not made again. To undo a write, give it undo= and call it in a saga()."
    )
    warn(place, message, clean_up, rebuild(facts["error"]))


async def refuse_if_members_lost(scope: Scope, mode: Mode, name: str) -> None:
    """Called once the members that the scope has now have been struck from what its parent owes."""
    parent, depth = scope.parent, len(scope.parent.trail)

    def lost() -> Entry | None:
        owed = (entry for _, entry in parent.debts.of(COMMITMENT))
        return next((one for one in owed if len(one.trail) > depth and one.trail[depth][0] == scope.id), None)

    if scope.is_new:
        return
    await let_replay_go_on(parent, mode, lambda: parent.stopped or not lost())
    parent.check()
    if entry := lost():
        call = f"{entry.name} with {mask(json.dumps(entry.arguments, ensure_ascii=False), 200)}"
        what = "A branch is gone" if name == "branches" else f"The fan-out {name} has lost an item"
        raise parent.attempt.halt(Failing(ReplayDiverged(f"{what}, for which {call} already went ahead.")))


async def refuse_if_in_doubt(place: Place, mode: Mode) -> None:
    """Nothing new starts until the probes have ended every doubt that the attempt inherited."""
    attempt = place.attempt
    while doubts := list(attempt.journal.doubts.values()):

        def moved() -> bool:
            return place.stopped or len(attempt.journal.doubts) < len(doubts)

        await let_replay_go_on(place, mode, lambda: moved() or attempt.probing or place.has_failed())
        await mode.until(lambda: moved() or not attempt.probing, PROBE_WAIT_SECONDS)
        place.check()
        if not moved():
            if place.has_failed():
                raise Stop("a failure has kept the replay from the write in doubt")
            raise attempt.halt(StillInDoubt(doubts[0].entry.name))


async def let_replay_go_on(place: Place, mode: Mode, done: Callable[[], object]) -> None:
    """Wait for `done`, until the calls beside this one have replayed nothing for a while."""
    journal, replays, was_catching_up = place.attempt.journal, -1, False
    while not done() and (replays != journal.replays or was_catching_up):
        replays, was_catching_up = journal.replays, is_catching_up(place)
        await mode.until(done, SIBLING_WAIT_SECONDS)
        was_catching_up |= is_catching_up(place)


async def _let_undoing_finish(place: Place, mode: Mode) -> None:
    """Nothing new starts while a saga that an earlier attempt began to undo is only half undone."""
    attempt = place.attempt
    while left := len(attempt.unfinished):

        def moved() -> bool:
            return place.stopped or bool(attempt.undo_waits) or len(attempt.unfinished) < left

        await let_replay_go_on(place, mode, lambda: moved() or attempt.undoing & attempt.unfinished)
        await mode.until(lambda: moved() or not attempt.undoing & attempt.unfinished, attempt.timeout)
        place.check()
        if attempt.undo_waits:
            raise Suspended(attempt.undo_waits)
        if not moved():
            message = "A saga is half undone, and the run no longer comes to it before it would do something new."
            raise attempt.halt(UndoFailed(ReplayDiverged(message), place.lineage))


async def _outstanding(place: Place, mode: Mode, kind: Kind, since: int = 0) -> _Debt | None:
    """The first debt of this kind, once the calls beside this one have had the time to replay it."""

    def first() -> _Debt | None:
        return next((one for one in _debts(place, kind) if one.entry.started_at >= since), None)

    if (debt := first()) and (kind, debt.entry.step_key) not in place.attempt.awaited_debts:

        def over() -> bool:
            alone = kind != COMMITMENT and place.scope is None and is_at_rest(place) and len(place.in_flight) < 2
            return place.stopped or alone or not first()

        await let_replay_go_on(place, mode, over)
        place.check()  # a replay that a failure cut short has not diverged
        if debt := first():
            place.attempt.awaited_debts.add((kind, debt.entry.step_key))
    return debt


def _owes_anything(place: Place) -> bool:
    """A quick test, which spares a first pass the rest."""
    return bool(place.debts) or (place.scope is not None and _owes_anything(place.scope.parent))


def _debts(place: Place, kind: Kind) -> Iterator[_Debt]:
    """The debts of the place and of the places around it.

    What was done after a known scope had failed has no bearing on the retry of its members, unless it is their write.
    """
    beyond = None
    for one in place.outwards():
        for _, entry in one.debts.of(kind):
            if not beyond or kind == CLEAN_UP or "clean_up" not in (entry.extra or ()):
                yield _Debt(entry, beyond)
        if one.scope and not one.scope.is_new:
            if place.attempt.claim.format == 1:
                return
            beyond = beyond or one


def _refuse_or_warn(place: Place, new: Entry, debt: _Debt, kind: Kind) -> None:
    """Refuse the new write, unless the debt is outside its instance or branch, and may yet be replayed after that."""
    if debt.beyond and not _looks_moved(place, debt.beyond, new, kind):
        warn(place, _explain(new, [debt.entry]), debt.entry, topic=f"skipped before {new.name}")
    else:
        refuse(place, _explain(new, [entry for entry, _ in _debts(place, kind)] or [debt.entry]), debt.entry)


def _looks_moved(place: Place, member: Place, new: Entry, kind: Kind) -> bool:
    """Whether a new write in an instance or branch is likely to be one that an earlier pass made outside it."""
    journal = place.attempt.journal
    if (twin := journal.twin_of(new)) and _has_moved(place, twin):
        return True
    # A member has a reason for a new write if it is new itself, was cut short, or has had something forgotten.
    cut_short = member.scope and journal.get(f"{member.scope.id}.failed")
    if not member.is_known or cut_short or place.attempt.claim.forgot_at:
        return False
    return any(entry.name == new.name for entry, _ in _debts(place, kind))


def _has_moved(place: Place, twin: Entry) -> bool:
    """Whether the twin is owed here or further out, and so no place beside this one is going to replay it."""
    return any(entry.step_key == twin.step_key for entry, _ in _debts(place, COMMITMENT))


def changed_arguments(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [name for name in {**old, **new} if _show(old, name) != _show(new, name)]


def explain_change(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} was {mask(_show(old, name), 80)} and is now {mask(_show(new, name), 80)}"
        for name in changed_arguments(old, new)
    )


def _explain(new: Entry, unreplayed: list[Entry]) -> str:
    for old in unreplayed:
        if old.name == new.name and (change := explain_change(old.arguments, new.arguments)):
            return f"Step {new.name} already went ahead with other arguments: {change}."
    return f"Step {new.name} is new, but the run has not come to {unreplayed[0].name} again, which already went ahead."


def _show(arguments: Mapping[str, Any], name: str) -> str:
    return json.dumps(arguments[name], sort_keys=True, ensure_ascii=False) if name in arguments else "absent"
