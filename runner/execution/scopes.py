"""Runs code in places of its own: the members of a fan-out or of branches, and isolated functions."""

import asyncio
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from persistence.model.digests import digest
from persistence.model.entries import Change, Entry
from recovery.errors import Lineage
from recovery.retry import Retry
from runner.execution.caller import error_in_hand
from runner.execution.carriers import BranchFailed, NodeException
from runner.execution.divergence import SIBLING_WAIT_SECONDS, refuse_if_members_lost, warn_of_clean_up
from runner.execution.in_flight import in_turn, run_in, run_steadfast
from runner.execution.isolation import Policy, Site, fallback_place
from runner.execution.mode import Mode
from runner.execution.modes import AWAITING
from runner.execution.order import Turn
from runner.execution.place import Place, Scope
from runner.execution.retrying import with_retries
from runner.execution.signals import HandBack, Stop, Suspended, TryAgain, Unwind
from runner.execution.slots import Slot
from runner.execution.values.attributes import shared_by
from runner.execution.values.snapshots import preview
from runner.execution.warnings import warn


def _entry(parent: Place, scope: Scope, place_id: str, name: str, arguments: dict[str, Any]) -> Entry:
    trail = (*parent.trail, (scope.id, place_id))
    return Entry(name, place_id, "scope", "started", arguments, "", trail, parent.attempt.now())


async def isolated(
    parent: Place, mode: Mode, policy: Policy, slot: Slot, fn: Callable[..., Any], args: Any, kwargs: Any, scope: Scope
) -> Any:
    """Call a function under `@Isolate`. It has a place of its own, so a fallback can stand for all that it did."""
    parent.check()
    scope.id = await slot.find(mode)
    slot.note()
    parent.debts.pay(scope.id)
    started = partial(_entry, parent, scope, scope.id, fn.__qualname__, {})
    site = Site(parent, scope.id, started, parent.lineage, fn, args, kwargs, scope.handling)
    new_place, turn = partial(Place, parent.attempt, scope, scope.id, parent.lineage), Turn(fn.__qualname__, scope.id)

    async def action() -> Any:
        result = await run_in(place := new_place(), mode, fn, *args, **kwargs)
        _close(place)
        return result

    async def outcome() -> Any:
        if site.has_failed():
            await site.recollect(new_place(), mode)
        if fallback := site.journaled_fallback():
            return await site.replay(fallback, policy, mode)
        return await site.isolate(policy, mode, action)

    return await in_turn(parent, mode, turn, outcome())


def _close(place: Place) -> None:
    """Called once the place's function has returned."""
    assert place.scope
    if not place.only_replays:
        warn_of_clean_up(place, own=True)
    if place.scope.is_new or place.attempt.claim.format > 1:
        place.scope.parent.debts.take_over(place.debts)


@dataclass(frozen=True, slots=True)
class Member:
    """An instance or a branch. `identity` is its item or its name, as JSON."""

    name: str
    identity: Any
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    fan_out_index: int | None = None
    branch_name: str | None = None

    def lineage(self, outer: Lineage) -> Lineage:
        inner = (
            {"branch_name": self.branch_name} if self.fan_out_index is None else {"fan_out_index": self.fan_out_index}
        )
        return replace(outer, namespace=(*outer.namespace, self.name), **inner)

    def __str__(self) -> str:
        return f"Branch {self.name}" if self.fan_out_index is None else f"Instance {self.fan_out_index} of {self.name}"


class Parallel:
    """One fan-out or set of branches. `carrier` is what a failure reaches the parent in."""

    def __init__(
        self,
        parent: Place,
        name: str,
        members: Sequence[Member],
        retry: Retry | None,
        policy: Policy | None,
        carrier: type[NodeException],
    ) -> None:
        self._parent, self._attempt = parent, parent.attempt
        self._name, self._members = name, members
        self._retry, self._policy, self._carrier = retry, policy, carrier

        self._scope = Scope(parent, error_in_hand())
        hint = "" if carrier is BranchFailed else digest([member.identity for member in members])[:12]
        self._slot = Slot(parent, f"{name}()", ("scope", name), by_task=True, hint=hint)
        self._places: list[str] = []
        self.turn = Turn(name)
        if self._slot.id:
            self._open()

        self._results: list[Any] = [None] * len(members)
        self._failures: list[tuple[int, BaseException]] = []
        self._stop: Stop | None = None  # the signal that left a member without a result

    def _open(self) -> None:
        parent, scope, slot = self._parent, self._scope, self._slot
        scope.id = slot.find_now()
        scope.is_new = not self._attempt.journal.knows(scope.id)
        slot.note()
        # Members belong to the task that first opened the scope, and not to the scope, whose number may change.
        task = (slot.task,) if slot.task else ()
        self._places = [parent.identify("place", self._name, member.identity, *task) for member in self._members]
        self.turn.id = digest("outcome", sorted(self._places))
        for place_id in self._places:
            parent.debts.pay(place_id)
            parent.debts.pay(fallback_place(place_id))

    async def run(self, mode: Mode, concurrency: int) -> list[Any]:
        self._parent.check()
        if not self._scope.id:
            await self._slot.find(mode)
            self._open()
        return await in_turn(self._parent, mode, self.turn, self._outcome(mode, concurrency))

    async def _outcome(self, mode: Mode, concurrency: int) -> list[Any]:
        attempt, field = self._attempt, f"{self.turn.id}.error"
        errors, started = attempt.errors, _entry(self._parent, self._scope, self.turn.id, self._name, {})
        urgent = [fence.entry for fence in list(attempt.journal.doubts.values())]
        urgent += (write for saga in attempt.unfinished.copy() for write in attempt.journal.undoable(saga))
        first = {place for entry in urgent for _, place in entry.trail}
        doubted = {place for fence in list(attempt.journal.doubts.values()) for _, place in fence.entry.trail}
        # A failure or a timeout that the agent caught replays whole. Run again, members that never started would write.
        if doubted.isdisjoint(self._places) and (failed := attempt.journal.get(field)):
            await self._replay_failure(field, failed, mode)
        await refuse_if_members_lost(self._scope, mode, self._name)

        # Members in doubt or half undone go first, since no other can start a step until that is over.
        order = iter(sorted(range(len(self._places)), key=lambda index: self._places[index] not in first))
        lanes = max(min(concurrency, len(self._places)), len(first.intersection(self._places)))
        if lanes > 1:
            self._scope.shared = shared_by([member.fn for member in self._members])
        try:
            await mode.side_by_side(lanes, lambda: self._lane(order, mode))
            return self._join()
        except NodeException as carrier:
            self._note_cut_short()
            errors.note(field, started, carrier, attempt.now())
            raise
        except asyncio.CancelledError as cancelled:
            self._note_cut_short()
            if not self._parent.stopped:
                is_first = attempt.journal.get(field) is None
                errors.note_cancelled(field, started, cancelled, attempt.now())
                if is_first and attempt.claim.undo_ordered and self._parent.only_replays:
                    attempt.halt(HandBack("members to be undone were cancelled, and the next pass recollects them"))
            raise

    async def _replay_failure(self, field: str, failed: Entry, mode: Mode) -> None:
        attempt = self._attempt

        async def recollect(index: int) -> None:
            site = self._site(index)
            await site.recollect(self._new_place(index), mode)
            await site.recollect_fallback(self._policy, mode)

        async def recollect_cancelled() -> None:
            # A member may be stuck outside any step, so each gets about the time that it had.
            seconds = ((failed.finished_at or 0) - failed.started_at) / 1e6 + SIBLING_WAIT_SECONDS
            for index in range(len(self._places)):
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await recollect(index)

        try:
            if failed.state == "cancelled" and mode is AWAITING:  # the cancellation comes at once in a replay
                await run_steadfast(Place(attempt, self._scope), self.turn.id, recollect_cancelled())
            else:
                for index in range(len(self._places)):
                    await recollect(index)
            await attempt.errors.replay(field, mode, partial(warn, self._parent, about=failed))
        except asyncio.CancelledError as cancelled:
            attempt.errors.note_cancelled(field, failed, cancelled, attempt.now())
            raise

    def _note_cut_short(self) -> None:
        field = f"{self._scope.id}.failed"
        self._attempt.journal.change(Change("note", field, self._parent.note("call", self._name, field)))

    async def _lane(self, order: Iterator[int], mode: Mode) -> None:
        for index in order:
            try:
                self._parent.check()
                if self._scope.failed:
                    return
                self._results[index] = await self._run_member(index, mode)
            except Suspended as signal:
                self._scope.waits.update(signal.waits)
                self._attempt.wait_opened()
            except (Unwind, TryAgain) as signal:  # the others go on, for their writes to be known
                self._failures.append((index, signal))
            except Stop as signal:
                self._stop = signal
                self._attempt.errors.remember(signal)
                if self._parent.stopped:  # if it is only that a saga has failed, the others still have writes to replay
                    return
            except BaseException as error:
                self._failures.append((index, error))
                self._attempt.errors.remember(error)
                self._scope.failed = not self._parent.only_replays

    def _site(self, index: int) -> Site:
        member, place_id = self._members[index], self._places[index]

        def started() -> Entry:
            return _entry(self._parent, self._scope, place_id, member.name, {"item": preview(member.identity)})

        lineage = member.lineage(self._parent.lineage)
        return Site(self._parent, place_id, started, lineage, member.fn, member.args, {}, self._scope.handling)

    def _new_place(self, index: int) -> Place:
        lineage = self._members[index].lineage(self._parent.lineage)
        return Place(self._attempt, self._scope, self._places[index], lineage)

    async def _run_member(self, index: int, mode: Mode) -> Any:
        member, site, retry, tries = self._members[index], self._site(index), self._retry, itertools.count(1)
        if site.has_failed():
            await site.recollect(self._new_place(index), mode)
        if fallback := site.journaled_fallback():
            return await site.replay(fallback, self._policy, mode)

        async def one_try() -> Any:
            place = self._new_place(index)
            if retry and next(tries) < retry.attempts:
                place.tries_again = retry.covers
            try:
                result = await run_in(place, mode, member.fn, *member.args)
            except (Exception, TryAgain) as ending:
                if isinstance(ending, TryAgain) and ending.place != place.id:
                    raise
                error = ending.error if isinstance(ending, TryAgain) else ending
                self._attempt.errors.take_back(error, place.id)
                raise NodeException(f"{member} failed.", error, site.lineage) from error
            _close(place)
            return result

        outside = Place(self._attempt, self._scope) if retry else self._parent
        return await site.isolate(self._policy, mode, lambda: with_retries(one_try, retry, outside, mode, site.slot))

    def _join(self) -> list[Any]:
        if self._attempt.stop:
            self._attempt.check()
        if self._failures:  # the waits beside it are dropped: nothing would come of their answers
            raise self._carry(*self._failures[0])
        self._parent.check()
        if self._scope.waits or self._parent.waiting:
            raise Suspended(self._scope.waits)
        if self._stop:
            raise self._stop
        return self._results

    def _carry(self, index: int, error: BaseException) -> BaseException:
        if not isinstance(error, Exception):
            return error
        member = self._members[index]
        return self._carrier(f"{member} failed, and was not isolated.", error, member.lineage(self._parent.lineage))
