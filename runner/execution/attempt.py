"""One attempt of a run, from its claim to its outcome."""

import asyncio
import math
import os
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from persistence.errors import MissingKey, StoreUnavailable
from persistence.model.entries import Change, Claim, Entry, Fence, usage_entry
from persistence.persister import RunPersister
from persistence.redis.scripts import Verdict
from persistence.store import Store
from recovery.queued_failure import DEFAULT_RETRY
from runner.execution.caught import CaughtErrors
from runner.execution.emitting import Emitter
from runner.execution.journal import Journal
from runner.execution.mode import Mode
from runner.execution.parts import Parts
from runner.execution.signals import Abandoned, Failing, HandBack, Recalled, Stop

if TYPE_CHECKING:
    from runner.execution.tracing.spans import AttemptTrace

T = TypeVar("T")

SHORTEST_PATIENCE_SECONDS, LONGEST_PATIENCE_SECONDS = 0.25, 2.0
MISSING_KEY_SECONDS = 1.0


class AwaitedTasks(Protocol):
    """The tasks of one place on one event loop, which is to say a `Turnstile`."""

    def wake(self) -> None:
        """Have them look again at whether they can go on. For any thread."""

    def is_busy(self) -> bool: ...


class Releasable(Protocol):
    """Something in a reference cycle that holds the run's data."""

    def release(self) -> None:
        """The attempt is over."""


class Attempt:
    """The state that an agent's steps share with the executor, the heartbeat and each other."""

    heeds_circuits = True
    is_dry = False  # it only replays, to see which path the run takes
    leeway = 0.05  # the share of a rate's period that a call may take to reach its service
    lease_seconds: float
    check_input: Callable[[str], object]  # raises unless the JSON fits the agent
    emitter: Emitter | None = None  # without one, the attempt emits nothing
    trace: "AttemptTrace | None" = None  # only if the process has a tracer provider
    cut_short_by: Stop | None = None  # the outcome that it was given from outside, as at its timeout
    mail = 0  # counts the times that the worker has heard of a message for the run, or of a child's end
    winds_down = False  # it has lost its run, and the store is to hear of its end: it may hold a key, or be in a write
    mode: Mode  # how the attempt itself waits. The executor chooses it, by whether the agent is async.

    def __init__(self, claim: Claim, persister: RunPersister) -> None:
        self.claim = claim
        self.lease = claim.lease
        self.persister = persister
        self.log_context = {"run": claim.lease.run_id, "agent": claim.agent, "attempt": claim.attempt}
        self.thread: threading.Thread | None = None  # the one that it holds, if any
        self.timeout = math.inf
        self.retry = DEFAULT_RETRY
        self.strict = False
        self.on_warning: Callable[[str], object] = _ignore
        self.stop: Stop | None = None
        self.draining = False
        self.ending = False  # the agent has returned or raised, so only an undo may start a step
        self.pid = os.getpid()
        self.closed = False  # and those undos are over too
        self.returned = False  # the run's thread or task is done with it
        self.settled = False  # the store has been told its outcome, by the run or by its timeout
        self.to_release: list[weakref.ref[Releasable]] = []
        self.fenced: set[str] = set()  # the step keys of this attempt's own fences
        self.waits: dict[str, Entry] = {}  # those of the agent's own place
        self.probing: set[str] = set()
        self.busy_keys: dict[str, object] = {}
        self.usage: dict[str, Counter[str]] = {}  # by step key, until the step has its result
        self.tasks: set[asyncio.Task[Any]] = set()
        self.step_tasks: set[asyncio.Task[Any]] = set()
        self.reading: set[asyncio.Task[Any]] = set()  # those that are inside an async read's own function
        self.moves = 0  # counts calls begun and turns of the agent's tasks, to show whether a step ran alone
        self.awaited_debts: set[object] = set()  # debts that a check has waited for in vain, so no later one does
        self.keyed_makers: set[str] = set()  # the slots of the keyed calls that have made or replayed their own entry
        self.keys_lock = threading.Lock()
        self.parts = Parts()

        self.turnstiles: set[AwaitedTasks] = set()  # those whose tasks something waits for
        self.has_waits = False  # whether any place has waited in this attempt
        self.sleeps_in_place = False  # whether a short sleep may do without a suspension
        self.first_slept_at = 0  # Redis's time at the first sleep in place, or 0
        self.caught_up_at = 0  # when the attempt made its first call that was not a replay
        self.moved_at = 0.0  # when one of the agent's tasks last ran

        self.undone: set[str] = set()  # the step keys of the writes that this pass has seen undone
        self.undoing: set[str] = set()  # the sagas that it has begun to undo, and not finished
        self.undo_waits: dict[str, Entry] = {}

        self._started = self._timed_from = time.monotonic()
        self._in_flight = 0
        self._settling = False
        self._lock = threading.RLock()
        self._adopt(Journal({}, {}, claim.divergence_accepted_at))

    @property
    def store(self) -> Store:
        """The run's own shard."""
        return self.persister.store_of(self.lease)

    async def load_journal(self) -> None:
        if self.claim.has_journal:
            with self.needing_keys():
                stored = await self.mode.store(lambda: self.persister.journal(self.lease))
            self._adopt(Journal(*stored, self.claim.divergence_accepted_at))
        if self.emitter and self.claim.has_emitted:
            marks = await self.read("the stream", self.store.queries.output_marks, self.mode)
            self.emitter.resume(marks, self.journal)

    async def read(self, what: str, query: Callable[[str], T], mode: Mode) -> T:
        """Call `query` with the run's id. If the store stays away, the attempt fails, whatever the agent does."""
        ask = partial(self.persister.retry_until_answered, f"read {what}", partial(query, self.lease.run_id))
        try:
            with self.needing_keys():
                return await mode.store(ask)
        except StoreUnavailable as error:
            raise self.halt(Failing(error)) from None

    @contextmanager
    def needing_keys(self) -> Iterator[None]:
        """Hands the run back if it has come to need an encryption key since its claim. The next claim knows of that."""
        try:
            yield
        except MissingKey as error:
            raise self.halt(HandBack(str(error), MISSING_KEY_SECONDS)) from None

    def _adopt(self, journal: Journal) -> None:
        self.journal = journal
        # Every id of a call is made from it, so each generation has new step keys.
        self.id_seed = f"{self.lease.run_id}.{journal.generation}" if journal.generation else self.lease.run_id
        self.errors = CaughtErrors(journal)
        self.unfinished = journal.half_undone_sagas()  # by earlier attempts

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def time_left(self) -> float:
        """The seconds until the attempt times out."""
        return self._timed_from + self.timeout - time.monotonic()

    def restart_timeout(self, after: float) -> None:
        """The timeout is for the work between two waits, so it starts anew `after` a sleep with no step beside it."""
        if not self.busy_keys:
            self._timed_from = max(self._timed_from, time.monotonic() + after)

    def now(self) -> int:
        """The time on Redis's clock, carried forward from the claim."""
        return self.claim.at + round(self.elapsed() * 1e6)

    def halt(self, signal: Stop) -> Stop:
        """Make `signal` stick, unless a graver one has. Returns the one to raise."""
        with self._lock:
            if self.stop is None or signal.rank > self.stop.rank:
                self.stop = signal
        if isinstance(signal, Abandoned | Recalled):  # nobody can use what they would return
            _cancel(self.reading)
        self._wake_turnstiles()
        return self.stop.with_traceback(None)

    def wait_opened(self) -> None:
        self.has_waits = True
        self._wake_turnstiles()

    def note_mail(self) -> None:
        self.mail += 1
        self._wake_turnstiles()

    def _wake_turnstiles(self) -> None:
        for turnstile in list(self.turnstiles):
            turnstile.wake()

    def check(self) -> None:
        if self.stop is not None:
            raise self.stop.with_traceback(None)
        if self.closed:
            raise Stop("the agent has ended")

    def check_not_draining(self) -> None:
        if self.draining:
            raise self.halt(HandBack("the worker is shutting down"))

    def require(self, verdict: Verdict, what: str, cause: str = "") -> None:
        """Stop the attempt unless the store took `what`. `cause` is a sentence for the run's error."""
        if verdict is Verdict.NOT_OWNER:
            raise self.halt(Abandoned("the lease was lost"))
        if verdict is Verdict.RECALLED:
            raise self.halt(Recalled())
        if verdict is not Verdict.OK:
            raise self.halt(Failing(StoreUnavailable(f"Could not store {what}. {cause}".rstrip())))

    def save(self, send: Callable[[list[Change]], Verdict], what: str) -> None:
        self.require(self.journal.save(send), what)

    def record(self, change: Change) -> None:
        """Journal something that can be had again. If the store does not answer, it goes with the next write."""
        self.journal.change(change)
        verdict = self.journal.save(lambda changes: self.persister.record_read(self.lease, changes))
        if verdict is not Verdict.UNAVAILABLE:
            self.require(verdict, "a result")

    def keep_usage(self, step_key: str) -> None:
        """Journal what a call has used without giving a result."""
        if usage := self.usage.pop(step_key, None):
            entry = usage_entry(step_key, usage, self.now())
            self.journal.change(Change("note", entry.step_key, entry))

    def function_for(self, started: Entry, fn: Callable[..., Any]) -> Callable[..., Any]:
        """What to call for a step. `runner.testing` puts its stubs in here."""
        return fn

    def undo_for(self, undo: Callable[..., Any]) -> Callable[..., Any]:
        """What to call for a write's `undo=`. A dry replay calls none."""
        return undo

    def before_probe(self, fence: Fence, started: Entry) -> None:
        """The call `started` has come to its write in doubt. A dry replay stops it here."""

    def backoff(self, seconds: float) -> float:
        """How long to pause before a retry in place. `runner.testing` makes it no time."""
        return seconds

    def may_be_limited(self, service: str) -> bool:
        """False only if the run's shard has told this process, at a circuit check, that the service has no limit."""
        return not self.heeds_circuits or service not in self.store.circuits.unlimited

    def patience_at_limit(self) -> float:
        """How long a call may wait in place: about what a replay would cost, and nothing once the timeout is near.

        If a read's arguments change in every pass, each replay would spend its permits on that read, and never get on.
        So such an attempt does not leave.
        """
        if self.journal.has_redone_a_read:
            return math.inf
        if self.time_left() < self.timeout / 2:
            return 0
        return min(max(self.elapsed(), SHORTEST_PATIENCE_SECONDS), LONGEST_PATIENCE_SECONDS, self.timeout / 10)

    def work_began(self) -> None:
        with self._lock:
            self._in_flight += 1

    def work_ended(self) -> None:
        with self._lock:
            self._in_flight -= 1

    async def close(self) -> None:
        """Start no more steps, and wait for those that the agent left in flight."""
        self.ending = True
        if self.undoing:  # an undo in a task that the agent has left behind is not cut short
            await self._wait_until(lambda: not self._is_undoing())
        self.closed = True
        for task in list(self.tasks):
            # An agent that ran an event loop of its own may have stopped it under its steps.
            if not (task.done() or (loop := task.get_loop()).is_running() or loop.is_closed()):
                await self.mode.call(_run_until_done, task)
        if self._in_flight:
            await self._wait_until(lambda: not self._in_flight)
        if self.claim.undo_ordered:  # the agent was only replayed, so only the waits of an undo count
            self.waits.clear()

    def _is_undoing(self) -> bool:
        can_go_on = any(not task.done() and task.get_loop().is_running() for task in self.tasks.copy())
        return bool(self.undoing) and can_go_on and not (self.stop or self.undo_waits)

    async def _wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            with suppress(asyncio.CancelledError):  # meant for the agent, which ran in this task and has ended
                await self.mode.until(condition, math.inf)

    def cancel_tasks(self) -> None:
        _cancel(self.tasks)

    def take_settlement(self) -> bool:
        """Win the right to settle this attempt. The run and its timeout race for it, and one gets True."""
        with self._lock:
            first, self._settling = not self._settling, True
            return first


def _ignore(message: str) -> None:
    pass


def _run_until_done(task: asyncio.Task[Any]) -> None:
    task.get_loop().run_until_complete(asyncio.wait([task]))


def _cancel(tasks: set[asyncio.Task[Any]]) -> None:
    for task in tasks.copy():
        if not (loop := task.get_loop()).is_closed():
            loop.call_soon_threadsafe(task.cancel)
