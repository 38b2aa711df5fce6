"""Where in a run a call is made. With its name and arguments, that is what a replay knows it by."""

import asyncio
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from persistence.model.digests import digest
from persistence.model.entries import Entry, Trail
from recovery.errors import Lineage
from runner.execution.attempt import Attempt
from runner.execution.journal import ROOT, UNDO, nth
from runner.execution.parts import Parts
from runner.execution.signals import Stop, Suspended

NOTHING_NEW = {"nothing new": Entry("", "", "", "", {}, "", (), 0)}
"""What a place that may only replay waits for, once it has come to the end of its journal."""


_AT_THE_TOP = Lineage()


class Scope:
    """One call that opens places: a fan-out, a set of branches, an isolated function or a fallback."""

    def __init__(self, parent: "Place", handling: BaseException | None) -> None:
        self.id = ""
        self.parent = parent
        self.is_new = True  # no earlier pass opened it, so a new write in it may be an old one of the parent's
        self.failed = False
        self.waits: dict[str, Entry] = {}
        self.handling = handling  # the error whose `except` or `finally` block opens the scope
        self.shared: frozenset[int] = frozenset()  # the ids of the values that its concurrent members have in common
        self.writes_before = len(parent.writes)


class Place:
    """One pass through the agent, or through the code that a scope or an undo runs. Each try makes a new one."""

    def __init__(self, attempt: Attempt, scope: Scope | None = None, id: str = ROOT, lineage: Lineage | None = None):
        self.attempt = attempt
        self.scope = scope
        self.id = id
        self.trail: Trail = (*scope.parent.trail, (scope.id, id)) if scope else ((UNDO, id),) if id else ()
        self.lineage = lineage or _AT_THE_TOP
        self.is_undo = bool(self.trail) and self.trail[0][0] == UNDO
        self.undoes: Entry | None = scope.parent.undoes if scope else None
        self.only_replays: bool = scope.parent.only_replays if scope else attempt.claim.undo_ordered and not id
        self.tries_again: Callable[[Exception], bool] | None = None  # whether a retry in place would follow

        self.is_known = attempt.journal.knows(id)
        self.debts = attempt.journal.debts(id)
        self.writes: list[str] = []  # the step keys of the writes that this pass has made or replayed, here or inside
        self.denials: defaultdict[str, int] = defaultdict(int)  # by key
        self.open_sagas = 0
        self.has_news = False  # a step or a wait in it has got its outcome in this pass, and not from the journal
        # What the place has suspended for. The places beside it go on meanwhile.
        self.waits = {} if id or scope else attempt.waits
        self.unwinding = False  # its waiting tasks have been told to stop, and are letting go of their locks
        self.in_flight: set[object] = set()  # a task or a coroutine for each call that has not ended

        self.outside_error = sys.exception()
        self.living: defaultdict[str, int] = defaultdict(int)  # its tasks, by id
        self.impatient = False  # it has waited in vain for calls to claim their slots
        self.lock = threading.RLock()
        self.thread: int | None = None  # the one that runs the place's function
        self.suspended: set[object] = set()  # the tasks and threads that have been told to wait
        self.dropped: list[Callable[[], object]] = []  # what to do about each awaitable that was never awaited
        self.parts = Parts()
        self._ended = self.failed = False
        self._counts: dict[str, int] = {}
        attempt.to_release.append(weakref.ref(self))

    def release(self) -> None:
        self.parts.clear()
        self.suspended.clear()

    def identify(self, *parts: Any) -> str:
        """An id for the next call with these parts, where equal ones may stand in for each other."""
        call = digest(self.attempt.id_seed, self.id, *parts)
        with self.lock:
            count = self._counts.get(call, 0)
            self._counts[call] = count + 1
        self.attempt.journal.reached.append(id := nth(call, count))
        return id

    def note(self, kind: str, name: str, field: str, **more: Any) -> Entry:
        """An entry for something that happened here, and is no step."""
        return Entry(name, field, kind, "completed", {}, "", self.trail, self.attempt.now(), **more)

    def outwards(self) -> Iterator["Place"]:
        place: Place | None = self
        while place:
            yield place
            place = place.scope.parent if place.scope else None

    def note_news(self) -> None:
        if not self.has_news:
            for place in self.outwards():
                place.has_news = True

    def has_task(self, id: str) -> bool:
        return not id or self.living.get(id, 0) > 0

    def end(self, *, failed: bool = False) -> None:
        """The place's function has returned or raised. Unless the place waits, tasks left behind start nothing."""
        self._ended = not self.waits
        self.failed |= failed

    def has_failed(self) -> bool:
        return any(place.failed for place in self.outwards())

    @property
    def over(self) -> bool:
        """Whether nothing more can come of its code. With a saga open, it outlasts the places around it."""
        return self.attempt.closed or (self._has_ended() and self._called_off())

    @property
    def busy(self) -> bool:
        # A task on a loop that the agent ran and then stopped goes no further until the attempt closes.
        return any(not isinstance(work, asyncio.Task) or work.get_loop().is_running() for work in self.in_flight.copy())

    @property
    def waiting(self) -> bool:
        return bool(self.waits or (self.scope and self.scope.parent.waiting))

    @property
    def halted(self) -> bool:
        """Whether the place is on its way out of this pass. Unlike `stopped`, that includes a place that waits."""
        return self.attempt.stop is not None or self.waiting or self._called_off()

    @property
    def stopped(self) -> bool:
        """Whether `check` would raise."""
        return self.attempt.stop is not None or self.attempt.closed or self._called_off()

    def signal(self) -> Stop:
        """The signal that says why the place has halted."""
        return self.attempt.stop or (Suspended() if self.waiting else _failure_beside())

    def check_dropped(self) -> None:
        while self.dropped:
            self.dropped.pop(0)()

    def check(self) -> None:
        self.attempt.check()
        if self._called_off():
            raise _failure_beside()

    def check_may_start(self, *, despite_waits: bool = False) -> None:
        """Called before anything that is not a replay."""
        self.check()
        if self.only_replays:
            raise Suspended(NOTHING_NEW)
        if self.waiting and not despite_waits:
            raise Suspended
        self.attempt.check_not_draining()

    def _has_ended(self) -> bool:
        return self._ended or (self.scope is not None and self.scope.parent._has_ended())

    def _called_off(self) -> bool:
        if self._ended or self.scope is None or self.open_sagas:  # a saga is to be done whole, or undone
            return self._ended
        return self.scope.failed or self.scope.parent._called_off()


def _failure_beside() -> Stop:
    return Stop("a failure beside it has ended this part of the run")


current_place: ContextVar[Place | None] = ContextVar("runner_place", default=None)
current_step_key: ContextVar[str | None] = ContextVar("runner_step_key", default=None)


def place_between_steps() -> Place | None:
    """None outside a run, and inside a step."""
    return current_place.get() if current_step_key.get() is None else None


class InsideAStep(RuntimeError):
    """A write, a wait or a fan-out was called where the journal could not replay it."""
