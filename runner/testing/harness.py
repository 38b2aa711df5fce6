"""The test harness."""

import contextvars
import inspect
import math
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import Any, Self

import fakeredis

from persistence.errors import RunNotFound
from persistence.model.entries import Entry
from persistence.model.records import Event, Run, StreamItem
from persistence.persister import RunPersister
from persistence.redis.connection import Connection
from persistence.redis.node import Node
from persistence.shards.shards import Shards
from persistence.store import Store
from recovery.errors import WorkerLost
from recovery.queued_failure import FailedAttempt, QueuedFailureRecovery
from runner.authoring.app import App
from runner.client.client import Client
from runner.client.plans import store_plan
from runner.durations import Duration, to_seconds
from runner.execution.attempt import Attempt
from runner.execution.event_loop import on_event_loop
from runner.execution.lifespans import Lifespans
from runner.execution.signals import Abandoned, Failing
from runner.execution.tracing import flush_spans
from runner.execution.values.codec import Warn
from runner.settings import Settings
from runner.testing.rehearsal import RehearsingExecutor, then_raise
from runner.testing.replay_check import check_replay
from runner.testing.step_names import StepOrName, check_is_step, name_of
from runner.worker.observers import observe
from runner.worker.scheduler import tick_schedules

FOR_EVER_SECONDS = 10**9
WOKEN_EARLY_SECONDS = 0.1  # a limit wakes a run this long before there is room. A worker would wait that out.


class ReplayWarning(UserWarning):
    """A replay of this run may differ from its first pass. In a strict app, that would stop the run."""


class _Crashed(Abandoned):
    pass


class Harness:
    """Runs an app's agents on the calling thread, against a store in memory.

    Methods that make a run go on also run its parent and children, and return it once all are settled, waiting or held.
    Backoffs take no time, and an attempt's timeout is not enforced.

    Unless `check_replay` is off, a run that completes or waits is replayed once more, and `ReplayChanged` is raised if
    it takes another path. Each `replay_warning`, of the run or of that check, is a `ReplayWarning`.

    The app's `around` hooks run for each attempt and each such replay. Its lifespans run around `with harness:`.
    """

    def __init__(self, app: App, *, check_replay: bool = True) -> None:
        self._app = app
        self._check_replay = check_replay
        self._stubs: dict[str, Callable[..., Any]] = {}
        self._crashes: dict[str, bool] = {}
        self._families: dict[str, list[str]] = {}  # by a run's id; relatives share one list
        self._unobserved: list[Event] = []
        self._warned: set[tuple[str, str]] = set()  # run ids and messages

        redis = fakeredis.FakeRedis(server=fakeredis.FakeServer(), decode_responses=True, protocol=2)
        self._store = Store(Connection(Node(redis), "memory"), "test")
        self._shards = Shards([self._store])
        persister = RunPersister(self._shards, app._logger)
        self._recovery = QueuedFailureRecovery(persister, app._logger)
        self._executor = RehearsingExecutor(
            app._agents, persister, self._recovery, app._logger, worker="test", lease=FOR_EVER_SECONDS
        )
        self._executor.intercept = self._intercept
        self.client = Client(Settings.model_construct())
        self.client._use(self._shards)
        for plan in app._plans.values():
            store_plan(self._shards, plan, {"by": "test", "note": None})

    def __enter__(self) -> Self:
        self._lifespans = Lifespans(self._app._lifespans).start()
        return self

    def __exit__(self, *_: object) -> None:
        if failures := self._lifespans.stop():
            raise failures[0]

    def run(self, agent: str | Callable[..., Any], input: Mapping[str, Any] = {}, **options: Any) -> Run:
        """Enqueue a run of the agent, given by name or as its function, and execute it. `options` are `enqueue`'s."""
        return self.resume(self.client.get(self.client.enqueue(self._app._name_of(agent), input, **options)))

    def tick(self, schedule: str) -> Run:
        """Move the clock to the schedule's next tick, and execute its run. A skipped tick resumes the last run."""
        if (stored := self._store.schedules.get(schedule)) is None:
            raise ValueError(f"There is no schedule {schedule!r}. Declare it with app.schedule or client.schedule.")
        self._store.scripts.clock_shift += self._until(stored.schedule.next_tick) + 0.001
        self._sweep()
        ticked = self._store.schedules.get(schedule)
        assert ticked and ticked.schedule.last_run
        return self.resume(self.client.get(ticked.schedule.last_run))

    def resume(self, run: Run) -> Run:
        """Execute a run that `client` has made runnable, as by a redrive or a resolved doubt."""
        found: list[str] = []
        try:
            if not on_event_loop():
                return self._execute(run, found.append)
            # In an async test, run on another thread: on the test's loop, a plain agent would be taken for async code.
            with ThreadPoolExecutor(1) as elsewhere:
                # Copy the test's context, so that its overrides, such as a fake model, apply on that thread too.
                return elsewhere.submit(contextvars.copy_context().run, self._execute, run, found.append).result()
        finally:
            flush_spans()
            for message in found:  # warn after the run, since a warnings filter may raise
                self._warn(run, message)

    def _execute(self, run: Run, on_warning: Warn) -> Run:
        self._sweep()
        while due := sorted(self._going_on(run.id), key=lambda one: self._until(one.due_at) if one.due_at else 0):
            if first_due_at := due[0].due_at:
                self._store.scripts.clock_shift += self._until(first_due_at)
                self._sweep()
            for one in due:
                if not one.due_at:
                    self._go_on(one.id, on_warning)
        run = self.client.get(run.id)
        if run.status == "completed" and self._crashes:
            missed, self._crashes = ", ".join(self._crashes), {}
            raise AssertionError(f"The run was to crash at {missed}, but it completed without that step.")
        return run

    def _family(self, run_id: str) -> list[Run]:
        """The run, its ancestors and all their descendants, but those that have completed or were cancelled."""
        ids, runs = self._families.setdefault(run_id, [run_id]), []
        for one in ids:
            with suppress(RunNotFound):  # the test has purged it
                runs.append(self.client.get(one))
        runs = [run for run in runs if run.status not in ("completed", "cancelled")]
        ids[:] = [run.id for run in runs]
        return runs

    def _going_on(self, run_id: str) -> list[Run]:
        """The runs of the family that need nothing from the test."""
        family = self._family(run_id)
        return [run for run in family if (run.status == "queued" and not run.held_by) or _is_woken_later(run)]

    def _go_on(self, run_id: str, on_warning: Warn) -> None:
        self._attempt(run_id, on_warning)
        if _is_at_limit(self.client.get(run_id)):  # a call beside it may have returned its permit since
            self._sweep()
            if self.client.get(run_id).status == "queued":
                self._store.scripts.clock_shift += WOKEN_EARLY_SECONDS

    def _sweep(self) -> float:
        """Bring about what is due, and return the seconds until there may be more."""
        while (swept := self._store.housekeeping.sweep(FOR_EVER_SECONDS, reap=False)).next_in == 0:
            tick_schedules(self._shards, swept.schedules_due, self._app._logger)
        return swept.next_in

    def approve(self, run: Run, request: str | None = None, *, by: str = "test", note: str | None = None) -> Run:
        """Approve the run's only open approval, or the one with this id."""
        self.client.approve(run.id, request or self._only(run, "approval"), by=by, note=note)
        return self.resume(run)

    def deny(self, run: Run, request: str | None = None, *, by: str = "test", note: str | None = None) -> Run:
        """Deny the run's only open approval, or the one with this id."""
        self.client.deny(run.id, request or self._only(run, "approval"), by=by, note=note)
        return self.resume(run)

    def answer(
        self, run: Run, value: Any, request: str | None = None, *, by: str = "test", note: str | None = None
    ) -> Run:
        """Answer the run's only open question, or the one with this id."""
        self.client.answer(run.id, request or self._only(run, "question"), value, by=by, note=note)
        return self.resume(run)

    def send(
        self, run: Run, topic: str, value: Any, *, key: str | None = None, by: str = "test", note: str | None = None
    ) -> Run:
        """Send the run a message."""
        self.client.send(run.id, topic, value, key=key, by=by, note=note)
        return self.resume(run)

    def stream(self, run: Run, after: str | None = None) -> list[StreamItem]:
        """The items that the run's stream has now, from its start or after a cursor."""
        return list(self.client.stream(run.id, after=after, follow=False))

    def children(self, run: Run) -> list[Run]:
        """The runs that `run` has spawned, oldest first."""
        return [self.client.get(one.id) for one in reversed(self.client.list(limit=None)) if one.parent == run.id]

    def cancel(self, run: Run, *, undo: bool = False, by: str = "test", note: str | None = None) -> Run:
        """Cancel the run. With `undo`, its open sagas are undone first, and a dead run can be cancelled too."""
        self.client.cancel(run.id, undo=undo, by=by, note=note)
        return self.resume(run)

    def advance(self, run: Run, duration: Duration) -> Run:
        """Move the clock on. The run and its relatives wake at each end of a sleep, timeout or opening of a limit."""
        scripts, run = self._store.scripts, self.resume(run)
        end = scripts.clock_shift + to_seconds(duration)
        while scripts.clock_shift < end:
            family = self._family(run.id)
            until_due = min((self._until(one.due_at) for one in family if one.due_at), default=math.inf)
            step = min(until_due, self._sweep()) if any(map(_is_at_limit, family)) else until_due
            scripts.clock_shift = min(end, scripts.clock_shift + step)
            run = self.resume(run)
        return run

    def stub(self, step: StepOrName, replacement: Any) -> None:
        """Replace a step's body: by a function of its arguments, an exception to raise, or a value to return."""
        raises = issubclass(replacement if isinstance(replacement, type) else type(replacement), BaseException)

        def constant(*_: object, **__: object) -> Any:
            if raises:
                raise replacement
            return replacement

        check_is_step(name := name_of(step), self._app._agents.values())
        self._stubs[name] = replacement if callable(replacement) and not raises else constant

    def crash_at(self, step: StepOrName, *, after: bool = True) -> None:
        """Lose the worker at the step's next call: after its body has run but before that is stored, or else before."""
        self._crashes[name_of(step)] = after

    def _intercept(self, attempt: Attempt, started: Entry, fn: Callable[..., Any]) -> Callable[..., Any]:
        fn = self._stubs.get(started.name, fn)
        if (after := self._crashes.pop(started.name, None)) is None:
            return fn
        return then_raise(fn if after else lambda *_, **__: None, lambda: attempt.halt(_Crashed(started.name)))

    def _attempt(self, run_id: str, on_warning: Warn) -> None:
        self._store.scripts.on_event = lambda emitted: self._unobserved.append(emitted.decode())
        if isinstance(outcome := self._executor.execute(run_id), _Crashed):
            lost = WorkerLost(f"The test crashed the worker at step {outcome}.")
            self._recovery.recover(FailedAttempt(self._executor.last.lease, lost))
        self._store.scripts.on_event = None
        if isinstance(outcome, Failing) and isinstance(outcome.error, KeyboardInterrupt):
            raise outcome.error

        while self._unobserved:
            event = self._unobserved.pop(0)
            if event.kind == "run_enqueued":
                self._families[event.run] = self._families[run_id]
                self._families[run_id].append(event.run)
            elif event.kind == "replay_warning":
                on_warning(event.message)
            for kind, observer in self._app._observers:
                if kind in ("*", event.kind):
                    observe(observer, event)
        if self._check_replay and outcome and (run := self.client.get(run_id)).status in ("completed", "waiting"):
            check_replay(self._app._agents, self._shards, self._executor.last.claim, run, on_warning)

    def _warn(self, run: Run, message: str) -> None:
        if (run.id, message) not in self._warned:  # the replay check and the run may both give it
            self._warned.add((run.id, message))
            warnings.warn(message, ReplayWarning, stacklevel=_level_of_test())

    def _until(self, moment: datetime) -> float:
        return max(0, moment.timestamp() - time.time() - self._store.scripts.clock_shift)

    def _only(self, run: Run, kind: str) -> str:
        run = self.client.get(run.id)
        ids = [request.id for request in run.waiting if request.kind == kind]
        if not ids:
            cause = f" of {run.failure.type}: {run.failure.message}" if run.status == "dead" and run.failure else "."
            raise ValueError(f"The run has no open {kind}. It is {run.status}{cause}")
        if len(ids) > 1:
            raise ValueError(f"The run has {len(ids)} open {kind}s. Choose one, as in request=run.waiting[0].id.")
        return ids[0]


def _is_at_limit(run: Run) -> bool:
    return any(wait.kind == "limit" for wait in run.waiting)


def _is_woken_later(run: Run) -> bool:
    """Whether the run is due for no deadline of a wait: a parent of many is woken some time after a child ends."""
    return run.status == "waiting" and run.due_at is not None and all(run.due_at != one.until for one in run.waiting)


def _level_of_test() -> int:
    """The `stacklevel` at which a warning from this module names the test's line."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals is globals():
        frame, level = frame.f_back, level + 1
    return level
