"""Lets the tasks of one place go on one at a time, so that a replay can do so in the same order.

A result, a timer or a thread's return waits here until the tasks have come to rest. That is also the moment at which
it shows whether they can all only wait.
"""

import asyncio
import contextvars
import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from persistence.model.entries import Entry
from runner.execution.followed import Followed
from runner.execution.order import SLEEP, Turn, TurnOrder
from runner.execution.parking import Parking
from runner.execution.place import Place
from runner.execution.saga import Saga
from runner.execution.scoped import scoped
from runner.execution.signals import LookAgain, Stop
from runner.execution.strands import ID_CHARACTERS
from runner.execution.warnings import warn

CALM_ROUNDS = 5  # of the event loop with no task moving; futures that wrap each other take one each
MOST_ROUNDS = 200  # a task that spins on sleep(0) never comes to rest
PATIENCE_SECONDS = 2.0  # for a recorded turn that nothing is known to be working on
LONGEST_PATIENCE_SECONDS = 30.0
GRACE_SECONDS = 1.0  # in all, for threads and asyncio.sleep() to end before the place suspends
POLL_SECONDS = 0.05


class _Ready(NamedTuple):
    position: float
    at: float
    arrival: int
    turn: Turn
    go: Callable[[], object]
    wanted: Callable[[], bool]


class Turnstile:
    """It belongs to its event loop's thread. Other threads only read its state, or schedule work on that loop."""

    def __init__(self, place: Place, loop: asyncio.AbstractEventLoop, number: int) -> None:
        self.order = TurnOrder(place, number)
        self.parking = Parking(place)
        self.last: Turn | None = None
        self.threads = 0
        self.timers: dict[asyncio.TimerHandle, bool] = {}  # those that may yet fire, and whether each is a sleep
        self.not_before = 0.0  # no new step starts until then
        self.is_catching_up = False  # it waits for a recorded turn, and will soon go on with it or without
        self._place, self._loop = place, loop
        self._tasks: set[Followed[Any]] = set()
        self._roots: set[Followed[Any]] = set()  # those that something outside the loop waits for
        self._ready: list[_Ready] = []
        self._early: list[_Ready] = []  # sleeps and threads that ended before their time in the order had come
        self._arrivals = itertools.count()
        self._held: list[asyncio.Future[None]] = []
        self._overtaken: set[str] = set()  # recorded turns that new ones have gone before
        self._following = False  # what moves now, moves because of a delivery
        self._under_way: dict[str, Turn | None] = {}  # the calls and threads that have begun, and after which turn
        self._lookups = 0
        self._calm = 0
        self._settling = self._rested = False
        self._poll: asyncio.TimerHandle | None = None
        self._stuck_since: float | None = None
        self._grace = GRACE_SECONDS

    def join(self, task: Followed[Any], *, root: bool) -> None:
        self._tasks.add(task)
        self._place.living[task.strand.id] += 1
        if root or not self._roots:
            self._roots.add(task)
            self._place.attempt.turnstiles.add(self)
        self.parking.in_vain &= not root
        self.stir()

    def leave(self, task: Followed[Any], ending: BaseException) -> None:
        if task in self._tasks:
            self._tasks.remove(task)
            self._place.living[task.strand.id] -= 1
        if task not in self._roots:
            return
        self._roots.remove(task)
        if not self._roots:
            self._place.attempt.turnstiles.discard(self)
            if not isinstance(ending, StopIteration):
                self.parking.in_vain |= isinstance(ending, Exception)
            elif not self.parking.in_vain:  # a wait that the agent left behind is not skipped
                self._place.waits.update(self.parking.waits())

    @property
    def open(self) -> bool:
        """Whether order has ceased to matter."""
        return not self._roots or self._place.stopped or self._place.waiting

    @property
    def contested(self) -> bool:
        others = len(self._tasks) > 1 or self.threads > 0 or self._has_timers()
        return others or any(one.wanted() for one in self._ready)

    def is_at_rest(self) -> bool:
        """Whether no task will move until a call ends. If that is not known yet, it will be soon."""
        if not (self._rested or self._settling or self.open):
            self._loop.call_soon_threadsafe(self._begin_settling)
        return self.open or (self._rested and not (self.threads or self._sleeps_within(PATIENCE_SECONDS)))

    def is_busy(self) -> bool:
        """Whether a thread or an `asyncio.sleep()` will move one of the tasks again."""
        return bool(self.threads) or self._sleeps_within(math.inf)

    def has_one_task_only(self) -> bool:
        """Whether there is no second task, no thread and no timer. For any thread."""
        return len(self._tasks) <= 1 and not self.threads and all(timer.cancelled() for timer in list(self.timers))

    def begin(self, turn: Turn) -> None:
        self._under_way[id := turn.id[:ID_CHARACTERS]] = self.last
        if id in self._overtaken and not self._following:  # the turn was only late, and needed no new one
            self.order.skip(Turn("", id))

    def end(self, turn: Turn) -> None:
        self._under_way.pop(turn.id[:ID_CHARACTERS], None)

    def offer(self, turn: Turn, go: Callable[[], object], wanted: Callable[[], bool], *, loose: bool = False) -> None:
        """Call `go` when it is this turn's time. A `loose` turn need not come equally often in every pass."""
        position = self.order.position(turn)
        ready = _Ready(position, turn.at, next(self._arrivals), turn, go, wanted)
        if loose and self.order.unplayed and position == math.inf:
            self._early.append(ready)
        else:
            heapq.heappush(self._ready, ready)
        self.stir()

    async def take_turn(self, turn: Turn) -> None:
        if self.open or not (self.contested or turn.was_taken):
            self._following = True
            self.order.strike(turn)
            return
        gate = self._loop.create_future()
        self.offer(turn, lambda: gate.set_result(None), lambda: not gate.done())
        await gate

    async def before_new(self, turn: Turn) -> None:
        """Hold a call that the journal does not have, until the replay has caught up with the earlier pass."""
        self.order.strike(turn)
        if not self.open and (self.order.unplayed or self._loop.time() < self.not_before):
            self._held.append(gate := self._loop.create_future())
            self.stir()
            await gate

    @scoped
    def looking_up(self) -> Iterator[None]:
        """Hold new turns back, while a wait asks the store for an outcome that may have come before theirs."""
        self._lookups += 1
        try:
            yield
        finally:
            self._lookups -= 1
            self.stir()

    async def park(self, waits: dict[str, Entry], sagas: list[Saga], mail_seen: int | None = None) -> Stop:
        """For a task that waits. Returns the signal that it is to raise."""
        if not self.open and await self.parking.hold(waits, sagas, mail_seen):
            return LookAgain()
        return self.parking.signal_for(waits)

    def put_first(self, turn: Turn) -> None:
        """If the turn that has just been taken has cancelled this one, have the next pass get this one before it."""
        if self._following and self._under_way.get(turn.id[:ID_CHARACTERS], self.last) is not self.last:
            self.order.append(turn, before=self.last)

    def stir(self) -> None:
        self._calm, self._rested = 0, False
        self._place.attempt.moved_at = self._loop.time()
        if self._ready or self._held or self._early or self._may_end():
            self._begin_settling()

    def wake(self) -> None:
        """Like `stir`, from any thread."""
        if self._roots and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self.stir, context=contextvars.Context())

    def _may_end(self) -> bool:
        return bool(self.parking or (self._roots and (self._place.attempt.has_waits or self._place.halted)))

    def _begin_settling(self) -> None:
        if not self._settling:
            self._settling = True
            self._loop.call_soon(self._settle, 0, context=contextvars.Context())

    def _settle(self, rounds: int) -> None:
        self._calm += 1
        if self._calm < CALM_ROUNDS and rounds < MOST_ROUNDS:
            self._loop.call_soon(self._settle, rounds + 1)
            return
        self._settling, self._rested, self._following = False, True, False
        if self._poll:
            self._poll.cancel()
        if self._decide():
            self._poll = self._loop.call_later(POLL_SECONDS, self._begin_settling)

    def _decide(self) -> bool:
        """The tasks are at rest. True if the passing of time alone may change what is to be done."""
        is_open, self.is_catching_up = self.open, False
        if is_open or not self.order.unplayed:
            while self._early:
                heapq.heappush(self._ready, self._early.pop())
            if is_open or self._loop.time() >= self.not_before:
                _release(self._held)
        while self._ready and not self._ready[0].wanted():
            self.order.strike(heapq.heappop(self._ready).turn)

        if is_open:
            return self._wind_up()
        if self.parking.release_if_mail_came():
            return False
        if self._ready and self.order.is_due(self._ready[0].turn) and (self.order.unplayed or not self._lookups):
            self._deliver(heapq.heappop(self._ready))
            return False
        if (due := self.order.due()) and (self._ready or self._held or self._early or self.parking):
            return self._unstick(due)
        return bool(self._held or self._early) or self._consider_suspending()

    def _deliver(self, ready: _Ready, before: Turn | None = None) -> None:
        turn = self.last = ready.turn
        turn.was_taken = True
        self._following = True
        if self.order.was_skipped(turn) and turn.at < math.inf and self.order.entry:
            message = f"The result of {turn.name} came back later than in the first pass, where it raced with others."
            with suppress(Stop):  # a strict app's stop signal sticks to the attempt
                warn(self._place, message, self.order.entry.but(name=turn.name))
        if self.order.strike(turn):
            self._stuck_since = None
        else:
            self.order.append(turn, before)
        self.stir()
        self._begin_settling()
        ready.go()

    def _unstick(self, due: Turn) -> bool:
        """The turn that is due has not come."""
        now, is_under_way = self._loop.time(), due.id in self._under_way
        self._stuck_since, self.is_catching_up = self._stuck_since or now, not is_under_way
        waited = now - self._stuck_since
        if due.id.startswith(SLEEP):
            self.order.skip(due)
        elif waited >= LONGEST_PATIENCE_SECONDS:
            self._give_up()
        elif self._early and not is_under_way:
            if (ready := self._early.pop(0)).wanted():
                ready.go()
        elif is_under_way or waited < PATIENCE_SECONDS:
            return True
        elif self._held or self._new_under_way():
            return self._let_new_go_first(due)
        else:
            self._give_up()
        self.stir()
        return False

    def _new_under_way(self) -> bool:
        return any(self.order.position(Turn("", id)) == math.inf for id in self._under_way)

    def _let_new_go_first(self, due: Turn) -> bool:
        """The due turn may depend on a call that the journal no longer has, as when its error was taken back."""
        if new := min((one for one in self._ready if one.position == math.inf), default=None):
            self._ready.remove(new)
            heapq.heapify(self._ready)
            if new.wanted():
                self._overtaken.add(due.id)
                self._deliver(new, before=due)
        elif self._loop.time() >= self.not_before:
            _release(self._held)
        return True

    def _give_up(self) -> None:
        if self._ready and self._ready[0].turn.id.startswith(SLEEP):  # it may have had another's number
            self.order.skip((sleep := heapq.heappop(self._ready)).turn)
            self._following = True
            sleep.go()
        else:
            self.order.skip_to(self._ready[0].turn if self._ready else None)

    def _consider_suspending(self) -> bool:
        place, attempt = self._place, self._place.attempt
        if not attempt.has_waits:
            return False
        if place.in_flight:
            return any(not isinstance(work, asyncio.Task) for work in place.in_flight.copy())
        if waits := self.parking.waits():
            if self._grace > 0 and (self.threads or self._sleeps_within(self._grace)):
                self._grace -= POLL_SECONDS
                return True
        elif waits := _waits_around(place):
            # This place may be blocked on a task that waits in another. That shows only when the run stands still.
            busy = any(one.is_busy() for one in list(attempt.turnstiles))
            if busy or attempt.busy_keys or self._loop.time() < attempt.moved_at + GRACE_SECONDS:
                return True
        else:
            return False
        place.waits.update(waits)
        return self._wind_up()

    def _wind_up(self) -> bool:
        """Let everything through, and end the tasks that would never hear that the place has stopped."""
        place = self._place
        if self._ready or self.parking.waits():
            while self._ready:
                if (ready := heapq.heappop(self._ready)).wanted():
                    ready.go()
            self.parking.release()
            self._begin_settling()
        elif place.halted and not place.in_flight and not self.threads:
            stuck = [task for task in self._roots if not task.told]
            for task in {*stuck, *(one for one in self._tasks - self._roots if stuck and one.strand.has_called)}:
                if task.task and not task.cut_short:
                    task.cut_short = True
                    task.task.cancel()
        return False

    def _has_timers(self) -> bool:
        while self.timers and (timer := next(iter(self.timers))).cancelled():
            del self.timers[timer]
        return bool(self.timers)

    def _sleeps_within(self, seconds: float) -> bool:
        limit = self._loop.time() + seconds
        return any(sleep and not one.cancelled() and one.when() <= limit for one, sleep in list(self.timers.items()))


class Turnstiles(dict[asyncio.AbstractEventLoop, Turnstile]):
    """The turnstiles of one place: one for each event loop that its tasks have run on."""


def turnstiles_around(place: Place) -> list[Turnstile]:
    return [turnstile for one in place.outwards() for turnstile in list(one.parts[Turnstiles].values())]


def is_catching_up(place: Place) -> bool:
    return any(one.is_catching_up for one in turnstiles_around(place))


def _waits_around(place: Place) -> dict[str, Entry]:
    """The waits of the places beside and around this one."""
    waits: dict[str, Entry] = {}
    for one in place.outwards():
        if scope := one.scope:
            waits |= scope.waits.copy()
            for turnstile in list(scope.parent.parts[Turnstiles].values()):
                waits |= turnstile.parking.waits()
    return waits


def _release(gates: list[asyncio.Future[None]]) -> None:
    for gate in gates:
        if not gate.done():
            gate.set_result(None)
    gates.clear()
