"""The reaper: sweeps the store, and recovers the runs whose worker went silent."""

import time
from collections.abc import Callable, Sequence

from persistence.errors import StoreUnavailable
from persistence.housekeeping import Housekeeping, Swept
from recovery.errors import WorkerLost
from recovery.queued_failure import FailedAttempt, QueuedFailureRecovery

LONGEST_LOAD_SECONDS = 60


class Reaper:
    """A worker process has one for each shard. Two that race are harmless: the store takes one outcome for a lease."""

    def __init__(
        self,
        housekeeping: Housekeeping,
        recovery: QueuedFailureRecovery,
        queues: Sequence[str],
        *,
        lease: float,
        retention: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._housekeeping = housekeeping
        self._recovery = recovery
        self._lease = lease
        self._retention = retention
        self._clock = clock
        self._queues = queues
        self._reap_from: float | None = None
        self._outage = False

    def sweep(self) -> Swept:
        try:
            return self._sweep()
        except StoreUnavailable:
            self._outage = True
            raise

    def _sweep(self) -> Swept:
        # While Redis is away no worker can renew, so after an outage nothing is reaped for the length of one lease.
        if self._reap_from is None:
            # The uptime includes the loading of the data, which may have ended only now.
            may_be_just_back = self._housekeeping.uptime() < self._lease + LONGEST_LOAD_SECONDS
            self._reap_from = self._clock() + (self._lease if may_be_just_back else 0)
        started = self._clock()
        swept = self._housekeeping.sweep(self._retention, self._queues, reap=started >= self._reap_from, relay=True)
        if self._outage or self._stalled_since(started):
            self._outage, self._reap_from = False, self._clock() + self._lease
            return swept
        for lapsed in swept.lapsed:
            end = lapsed.worker_end or "stopped renewing its lease: it was killed, frozen or cut off"
            lost = WorkerLost(f"Worker {lapsed.worker} {end}.")
            started = self._clock()
            self._recovery.recover(FailedAttempt(lapsed.lease, lost, if_lapsed=True))
            if self._stalled_since(started):  # recovery waits out an outage, and so hides it from the next sweep
                self._reap_from = self._clock() + self._lease
                break
        return swept

    def _stalled_since(self, started: float) -> bool:
        return self._clock() - started > self._lease / 3
