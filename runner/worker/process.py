"""One worker process: the parts put together, started and stopped."""

import logging
import os
import re
import secrets
import socket
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from persistence._diagnostics import Logger
from persistence.errors import StoreUnavailable
from persistence.persister import RunPersister
from persistence.records import Event, WorkerInfo
from recovery.queued_failure import QueuedFailureRecovery
from recovery.reaper import Reaper
from runner.app import App
from runner.client import PATIENCE_SECONDS
from runner.connect import open_store
from runner.execution.executor import Executor
from runner.worker.delivery import Deliverer
from runner.worker.logs import QueuedLogger
from runner.worker.observers import Observers
from runner.worker.outbox import flush
from runner.worker.upkeep import Upkeep

log = logging.getLogger("runner")

GIVE_UP_SECONDS = 2.0
FLUSH_SECONDS = 2.0


def new_worker_id() -> str:
    return f"{re.sub(r'[^A-Za-z0-9.-]', '-', socket.gethostname())[:40]}-{secrets.token_hex(4)}"


class WorkerProcess:
    """Creating one opens the store, and raises `StoreUnavailable` if that fails. Later outages it rides out."""

    def __init__(self, app: App, queues: Sequence[str], threads: int) -> None:
        settings = self._settings = app.settings
        self.info = WorkerInfo(new_worker_id(), socket.gethostname(), os.getpid(), threads, [*queues], [*app._agents])
        self.tally = Counter[str]()  # attempts by outcome
        self._tallying = threading.Lock()

        self._observers = Observers(app._observers)
        self._outboxes = [*self._observers.outboxes]
        logger: Logger = log
        if app._logger is not None:
            logger = queued = QueuedLogger(app._logger)
            self._outboxes.append(queued.outbox)

        self._open = open_store(settings, create=True)
        store = self._store = self._open.store
        RunPersister(store, patience=PATIENCE_SECONDS).insist("open the store", lambda: store.check_format(create=True))
        store.scripts.on_event = self._on_event

        persister = RunPersister(store, logger, patience=settings.store_wait)
        recovery = QueuedFailureRecovery(persister, logger)
        reaper = Reaper(store.housekeeping, recovery, queues, lease=settings.lease, retention=settings.retention)
        self._executor = Executor(app._agents, persister, recovery, logger, worker=self.info.id, lease=settings.lease)
        self._deliverer = Deliverer(store, self.info.id, queues, threads, self._executor.execute)
        self._upkeep = Upkeep(self.info, settings.lease, persister, self._executor, reaper, self._deliverer)

    def start(self) -> None:
        self._upkeep.start()
        self._deliverer.start()
        serving = {"agents": ",".join(self.info.agents), "queues": ",".join(self.info.queues)}
        log.info("Worker started", extra={"worker": self.info.id, **serving, "threads": self.info.threads})

    def unfinished(self) -> int:
        """About how many runs of its queues are running, due or awaiting a retry, on any worker. Zero is exact."""
        overdue = self._store.housekeeping.sweep(self._settings.retention, {}, reap=False).next_in == 0
        return self._store.queries.unfinished(self.info.queues) or int(overdue)

    def drain(self) -> None:
        """Take no more runs, and hand back each of the present ones at its next step."""
        self._deliverer.slots.close()
        self._executor.drain()
        if runs := len(self._executor.attempts):
            log.info("Draining: the steps in flight may finish", extra={"runs": runs})

    @property
    def idle(self) -> bool:
        return self._deliverer.slots.idle and not self._executor.attempts

    def stop(self) -> None:
        """After `drain`: give up whatever still runs, and leave, in a bounded time whatever the store does."""
        leaving = threading.Thread(target=self._leave, name="runner-leave", daemon=True)
        leaving.start()
        leaving.join(GIVE_UP_SECONDS)
        self._upkeep.stop()
        self._deliverer.stop()
        log.info("Worker stopped", extra={"worker": self.info.id})
        flush(self._outboxes, FLUSH_SECONDS)
        self._open.close()

    def _leave(self) -> None:
        for attempt in list(self._executor.attempts.values()):
            if attempt.take_settlement():
                self._executor.give_up(attempt)
        self._upkeep.stop()
        with suppress(StoreUnavailable):
            self._store.housekeeping.forget_workers(leaving=self.info.id)

    def _on_event(self, event: Event) -> None:
        outcome = {"run_completed": "completed", "run_waiting": "waiting"}.get(event["kind"]) or event.get("outcome")
        if outcome:
            with self._tallying:
                self.tally[outcome] += 1
        self._observers.notify(event)
