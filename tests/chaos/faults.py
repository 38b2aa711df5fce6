"""The faults. Each is given the held bait, and lets it go. Those that last overlap the ones that follow."""

import os
import random
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from persistence.model.placement import shard_of_run
from tests.chaos.plan import FREEZE_SECONDS, LEASE_SECONDS
from tests.rigs.hosts import signal_host
from tests.rigs.servers import eventually

DROP_CHANCE = 0.25
DROP_SECONDS = 0.5
LONGEST_OUTAGE_SECONDS = LEASE_SECONDS + 1
STALE_HEAD_START_SECONDS = 0.5
CANCELS_IN_CROWD = 3
PAUSED = (("queue", "default"), ("agent", "order"), ("tenant", "acme"))
PAUSE_SECONDS = 0.3
REFUND_SECONDS = 2  # that a kill waits for a refund to begin
CUTS = 5
LONGEST_LOSS_SECONDS = 0.2
OUTAGES = ("restart-redis", "drop-replies", "cut-connections", "reshard", "fail-over", "kill-primary")


@dataclass(frozen=True)
class Blow:
    """A fault that may cost a process its leases. Only this and a `Loss` excuse a write in doubt."""

    victim: int  # a child's pid, or a daemon's
    start: float
    end: float


@dataclass(frozen=True)
class Outage:
    """A fault during which Redis may not answer."""

    start: float
    end: float


class Faults:
    def __init__(self, world, fleet, store, operator):
        self.blows, self.losses, self.outages = [], [], []
        self._operator = operator
        self._world, self._fleet, self._store = world, fleet, store
        self._lasting = []

    def strike(self, round, bait, talker):
        chance = random.Random(round.seed)
        time.sleep(chance.uniform(0, 0.2))  # so that the crowd is found at a different point each time
        start = time.time()
        getattr(self, "_" + round.fault.replace("-", "_"))(bait, chance)
        if round.fault in OUTAGES:  # replies are still dropped after that fault has returned
            self.outages.append(Outage(start, max(time.time(), start + DROP_SECONDS)))
        if strike_too := {"kill": self._kill_child, "freeze": self._freeze_child}.get(round.fault.split("-")[0]):
            with suppress(ProcessLookupError):  # it has died with the bait
                strike_too(talker, chance)
                return
        self._world.let_go(talker.run)

    def losses_of(self, run_id):
        return [loss for loss in self.losses if shard_of_run(run_id, self._store.shards) in loss.shards]

    def wait_out(self):
        for timer in self._lasting:
            timer.join()

    def _kill_child(self, bait, chance):
        self._kill(bait, lambda pid: os.kill(pid, signal.SIGKILL), bait.pid)

    def _kill_daemon(self, bait, chance):
        self._kill(bait, self._fleet.kill, bait.daemon)

    def _kill(self, bait, kill, victim):
        start = time.time()
        kill(victim)
        self.blows.append(Blow(victim, start, time.time()))
        self._world.let_go(bait.run)

    def _drain_daemon(self, bait, chance):
        self._fleet.drain(bait.daemon)
        self._later(chance.uniform(0, 1), lambda: self._world.let_go(bait.run))

    def _freeze_child(self, bait, chance):
        self._freeze(bait, os.kill, bait.pid)

    def _freeze_daemon(self, bait, chance):
        self._freeze(bait, signal_host, bait.daemon)

    def _freeze(self, bait, send, victim):
        def thaw():
            # The old owner wakes and writes while the new one is still held, so only the token can tell them apart.
            self._world.let_go(bait.run, bait.attempt)
            with suppress(ProcessLookupError, PermissionError):
                send(victim, signal.SIGCONT)
            self.blows.append(Blow(victim, start, time.time()))
            time.sleep(STALE_HEAD_START_SECONDS)
            self._world.let_go(bait.run)

        start = time.time()
        send(victim, signal.SIGSTOP)
        self._later(FREEZE_SECONDS, thaw)

    def _restart_redis(self, bait, chance):
        self._store.server.kill()
        self._world.let_go(bait.run)
        time.sleep(chance.choice([0, 0, chance.uniform(0, 1), LONGEST_OUTAGE_SECONDS]))
        self._store.server.start()

    def _drop_replies(self, bait, chance):
        proxy = self._store.proxy
        before, until = proxy.dropped, time.monotonic() + DROP_SECONDS
        proxy.should_drop = lambda: (
            proxy.dropped == before or (time.monotonic() < until and chance.random() < DROP_CHANCE)
        )
        self._world.let_go(bait.run)
        eventually(lambda: proxy.dropped > before)

    def _cut_connections(self, bait, chance):
        self._world.let_go(bait.run)
        for _ in range(CUTS):
            self._store.cut_connections()
            time.sleep(chance.uniform(0, 2 * DROP_SECONDS / CUTS))

    def _reshard(self, bait, chance):
        self._store.move_shard_of(bait.run, chance, meanwhile=lambda: self._world.let_go(bait.run))

    def _fail_over(self, bait, chance):
        self._later(chance.uniform(0, 0.1), lambda: self._world.let_go(bait.run))
        self._store.fail_over(bait.run)

    def _kill_primary(self, bait, chance):
        def last_instant():
            self._world.let_go(bait.run)
            time.sleep(chance.uniform(0, LONGEST_LOSS_SECONDS))

        self.losses.append(self._store.kill_primary_of(bait.run, last_instant))

    def _spoil_logging(self, bait, chance):
        # For longer than a lease, so that a heartbeat which waited for a logger would put the bait's write in doubt.
        self._world.spoil_logging(chance.choice(["raise", "exit", "block"]), time.time() + FREEZE_SECONDS)
        self._later(FREEZE_SECONDS, lambda: self._world.let_go(bait.run))

    def _cancel(self, bait, chance):
        # The step outlasts a lease, so only its worker's renewals keep the key from the next run.
        self._operator.cancel(bait.run)
        self._operator.cancel_latest(CANCELS_IN_CROWD, chance)
        self._later(LEASE_SECONDS + 1, lambda: self._world.let_go(bait.run))

    def _cancel_with_undo(self, bait, chance):
        """The next fault seldom comes soon enough to meet the undoing, so two in three also kill the bait's process."""
        self._operator.cancel_with_undo(bait.run)
        kill_at = chance.choice([None, "the hold", "a refund"])
        if kill_at != "the hold":
            self._world.let_go(bait.run)
        # Every such bait has paid item 1, whose refund is item -2. No refund comes if the cancel was refused.
        with suppress(AssertionError, ProcessLookupError):
            if kill_at == "the hold":
                self._kill_child(bait, chance)
            elif kill_at:
                self._kill_child(eventually(lambda: self._world.payment(bait.run, -2), REFUND_SECONDS), chance)
        self._world.let_go(bait.run)

    def _redrive(self, bait, chance):
        self._let_die(bait)
        self._operator.redrive_doomed()

    def _purge(self, bait, chance):
        self._let_die(bait)
        self._operator.purge_doomed()

    def _pause(self, bait, chance):
        with self._operator.pausing(*chance.choice(PAUSED)):
            self._world.let_go(bait.run)
            time.sleep(PAUSE_SECONDS)

    def _erase(self, bait, chance):
        # The bait is in a step, whose report must bring nothing of it back.
        self._operator.erase(bait.run)
        self._world.let_go(bait.run)

    def _let_die(self, bait):
        self._world.let_go(bait.run)
        self._operator.await_death(bait.run)

    def _later(self, seconds, action):
        self._lasting.append(threading.Timer(seconds, action))
        self._lasting[-1].daemon = True
        self._lasting[-1].start()
