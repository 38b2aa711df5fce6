"""What the operator does to runs, and what the checker must know of that."""

import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

from persistence.model.entries import STEP_EFFECTS
from persistence.persister import patiently
from runner import Conflict, RunNotFound
from runner.execution.values.codec import Codec
from tests.chaos.plan import SERVICE, SERVICE_RUNNING, TENANT_RUNNING, TENANT_STARTS_A_SECOND
from tests.chaos.world import Deed
from tests.rigs.servers import eventually

STALL_SECONDS = 60
LATEST_RUNS = 20
DEEDS = Codec(Deed, "A deed")


class Pause(NamedTuple):
    """From its acknowledgement until the operator set about lifting it."""

    kind: str
    name: str
    start: float
    end: float


class Operator:
    def __init__(self, client, shards, accepted):
        """`accepted` has the order of each run so far, by its id."""
        self.cancelled = set()
        self.undo_orders = {}  # a run's id -> when its cancel with undo was acknowledged
        self.purged = {}  # a run's id -> what was stored of it just before
        self.erased = {}  # the same
        self.pauses = []
        self._client, self._shards, self._accepted = client, shards, accepted

    def set_limits(self):
        self._client.set_limit("service", SERVICE, running=SERVICE_RUNNING)
        for tenant, running in TENANT_RUNNING.items():
            rate = TENANT_STARTS_A_SECOND.get(tenant)
            self._client.set_limit("tenant", tenant, running=running, rate=rate and f"{rate}/s")

    @contextmanager
    def pausing(self, kind, name):
        self._client.pause(**{kind: name})
        start = time.time()
        yield
        self.pauses.append(Pause(kind, name, start, time.time()))
        self._client.unpause(**{kind: name})

    def erase(self, run_id):
        self.cancel(run_id)
        self.erased[run_id] = self.stored(run_id)
        self._client.erase(run_id, force=True)

    def cancel(self, run_id):
        with suppress(Conflict, RunNotFound):  # it has ended already
            self._client.cancel(run_id)
            self.cancelled.add(run_id)

    def cancel_with_undo(self, run_id):
        with suppress(Conflict):  # it has a write in doubt
            self._client.cancel(run_id, undo=True)
            self.cancelled.add(run_id)
            self.undo_orders[run_id] = time.time()

    def cancel_latest(self, count, chance):
        # A plain cancel would cut an undoing short.
        latest = [run_id for run_id in list(self._accepted)[-LATEST_RUNS:] if run_id not in self.undo_orders]
        for run_id in chance.sample(latest, min(count, len(latest))):
            self.cancel(run_id)

    def await_death(self, run_id):
        eventually(lambda: self._client.get(run_id).status == "dead", STALL_SECONDS)

    def redrive_doomed(self):
        for run_id in self._doomed():
            self._client.redrive(run_id)

    def redrive_crash_loops(self):
        self._client.redrive_many(reason="crash_loop")

    def purge_doomed(self):
        if doomed := {run_id: self.stored(run_id) for run_id in self._doomed()}:
            self._client.purge(runs=list(doomed))
            self.purged |= doomed

    def resolve_doubts(self, world):
        self._client.redrive_many(reason="doubt_ended")  # their holders have reported since
        for letter in self._client.dead_letters(reason="write_in_doubt"):
            run = self._client.get(letter.id)
            for doubt in run.in_doubt:
                payment = world.payment(letter.id, doubt.arguments["item"])
                finding = {"applied": list(payment)} if payment else {"not_applied": True}
                self._client.resolve(letter.id, step=doubt.step_key, force=True, **finding)

    def stored(self, run_id):
        """The run, its events and the deeds in its journal."""
        try:
            run = self._client.get(run_id)
        except RunNotFound:
            return self.purged.get(run_id) or self.erased.get(run_id, (None, [], []))
        entries = patiently(lambda: self._shards.of_run(run_id).queries.journal(run_id), STALL_SECONDS)[0].values()
        results = [
            entry for entry in entries if entry.effect in STEP_EFFECTS and entry.state in ("completed", "undone")
        ]
        return run, list(self._client.events(run_id)), [DEEDS.load(entry.value) for entry in results]

    def _doomed(self):
        return [letter.id for letter in self._client.dead_letters(reason="not_retryable")]
