"""Inspects many runs, each on a thread, so that none can hold up the rest.

A replay is mostly computing. Side by side, replays would slow each other until they gave up waiting for their own
tasks. So the next one starts when the process is idle: when the others have ended, or only wait.
"""

import ctypes
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from queue import Empty, SimpleQueue
from typing import NamedTuple

from persistence.queries.unfinished import Listed
from persistence.shards.shards import Shards
from runner.checking.findings import Checked, Finding
from runner.checking.inspection import Inspection
from runner.execution.agent import Agent
from runner.execution.event_loop import abandon_shared_loop, loop_answers, shared_loop_thread
from runner.execution.signals import Abandoned

MOST_AT_ONCE = 256
IDLE_SECONDS = 0.003  # the process is idle if it has computed for less than a quarter of such a time
LONGEST_TURN_SECONDS = 1.0  # after that the next replay starts anyway
LOOP_PATIENCE_SECONDS = 1.0


class _Started(NamedTuple):
    thread: threading.Thread
    at: float


class Survey:
    def __init__(self, agents: Mapping[str, Agent], shards: Shards, timeout: float) -> None:
        """`timeout` is for each run."""
        self.has_left_threads = False  # whether a replay was abandoned, whose thread may never end
        self._agents, self._shards, self._timeout = agents, shards, timeout
        self._pending = deque[Listed]()
        self._running: dict[Inspection, _Started] = {}  # oldest first
        self._ended = SimpleQueue[tuple[Inspection, list[Finding] | BaseException | None]]()
        self._blockers: set[str] = set()  # the agents that have blocked the event loop

    def of(self, runs: Iterable[Listed]) -> Iterator[Checked]:
        """Check the runs that are still unfinished when their turn comes."""
        self._pending.extend(runs)
        while self._pending or self._running:
            if self._pending and self._pending[0].agent in self._blockers:
                yield _timed_out(self._pending.popleft(), "Another run of this agent has blocked the event loop.")
                continue
            if self._pending and len(self._running) < MOST_AT_ONCE:
                self._start(Inspection(self._agents, self._shards, self._pending.popleft()))
            yield from self._until_idle()
            yield from self._give_up_overdue()

    def _start(self, inspection: Inspection) -> None:
        def inspect() -> None:
            try:
                self._ended.put((inspection, inspection.findings()))
            except BaseException as error:
                self._ended.put((inspection, error))

        thread = threading.Thread(target=inspect, name="runner-check", daemon=True)
        self._running[inspection] = _Started(thread, time.monotonic())
        thread.start()

    def _until_idle(self) -> Iterator[Checked]:
        turn_ends = time.monotonic() + LONGEST_TURN_SECONDS
        while self._running and time.monotonic() < turn_ends:
            computed = time.process_time()
            try:
                inspection, outcome = self._ended.get(timeout=IDLE_SECONDS)
            except Empty:
                if time.process_time() - computed < IDLE_SECONDS / 4:
                    return
                continue
            if self._running.pop(inspection, None) and outcome is not None:
                if isinstance(outcome, BaseException):  # an error of the store: the agent's errors become findings
                    raise outcome
                yield Checked(inspection.run.id, inspection.run.agent, outcome)
            if self._ended.empty():
                return

    def _give_up_overdue(self) -> Iterator[Checked]:
        while self._running and self._ended.empty():
            oldest, started = next(iter(self._running.items()))
            if time.monotonic() - started.at < self._timeout:
                return
            if shared_loop_thread() and not loop_answers(LOOP_PATIENCE_SECONDS):
                yield from self._replace_loop(oldest)
            else:
                self._abandon(oldest)
                if oldest.attempt:  # else it is still reading, on a connection that the others share
                    _interrupt(started.thread)
                yield _timed_out(oldest.run, f"The replay took longer than {self._timeout:g} s.")

    def _replace_loop(self, oldest: Inspection) -> Iterator[Checked]:
        """One async replay has blocked the event loop that all share. The others start again on a new loop."""
        blocker = next(filter(_is_on_the_loop, self._running), oldest)
        self._blockers.add(blocker.run.agent)
        self._pending.extendleft(one.run for one in reversed(self._running) if one is not blocker)
        for inspection in list(self._running):
            self._abandon(inspection)
        _interrupt(abandon_shared_loop())
        yield _timed_out(blocker.run, "The replay has blocked the event loop.")

    def _abandon(self, inspection: Inspection) -> None:
        del self._running[inspection]
        self.has_left_threads = True
        if attempt := inspection.attempt:
            attempt.halt(Abandoned("the check has timed out"))
            attempt.cancel_tasks()


def _timed_out(run: Listed, message: str) -> Checked:
    return Checked(run.id, run.agent, [Finding("cannot_tell", "timed_out", message)])


def _is_on_the_loop(inspection: Inspection) -> bool:
    tasks = inspection.attempt.tasks.copy() if inspection.attempt else ()
    return any(getattr(task.get_coro(), "cr_running", False) for task in tasks)


def _interrupt(thread: threading.Thread | None) -> None:
    """Raise SystemExit in a thread that spins, or it would slow every later replay. A blocked thread may stay."""
    if thread and thread.ident and thread.is_alive():
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), ctypes.py_object(SystemExit))
