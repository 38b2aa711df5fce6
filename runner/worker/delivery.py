"""Delivery: Dramatiq's worker, on a broker for which consuming is claiming.

No message is stored. The consumer waits until a slot is free and a queue may have runs, claims as many as there is
room for, and wraps those claims in a message that lives only in this process. Dramatiq's worker thread brings it to the
actor, which starts the runs and returns at once. From its claim on, a run's lease keeps it from being lost, so there is
nothing to acknowledge or to send again.
"""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from dramatiq import Actor, Broker, Consumer, Message, MessageProxy, Worker

from persistence.model.entries import Claim, Suspect
from persistence.shards.claiming import ShardClaimant
from runner.worker.slots import Slots

log = logging.getLogger("runner")

# Dramatiq sees one queue, since the claim decides among Runner's.
QUEUE = ACTOR = "runs"


class Deliverer:
    """Calls `start` with claimed runs, for as many as `slots` has free. Whoever ends a run gives its slot back."""

    def __init__(self, claimant: ShardClaimant, slots: Slots, start: Callable[[Sequence[Claim]], None]) -> None:
        self.suspects = deque[Suspect]()  # for the supervisor to try in processes of their own
        broker = _ClaimingBroker(lambda timeout: _ClaimingConsumer(claimant, slots, self.suspects, timeout))
        Actor(start, broker=broker, actor_name=ACTOR, queue_name=QUEUE, priority=0, options={})
        self._worker = Worker(broker, worker_threads=1)

    def start(self) -> None:
        self._worker.start()

    def stop(self) -> None:
        self._worker.stop(timeout=0)


@cache
def _warn_once(key_id: str) -> None:
    log.warning("Runs are left to a worker that has their key in RUNNER_ENCRYPTION_KEYS", extra={"key_id": key_id})


class _ClaimingBroker(Broker):
    """It has no middleware: Dramatiq swallows middleware's errors, and retries and delays live in the run's record."""

    def __init__(self, consumer: Callable[[float], Consumer]) -> None:
        super().__init__(middleware=[])
        self._consumer = consumer

    def declare_queue(self, queue_name: str) -> None:
        self.queues[queue_name] = None

    def consume(self, queue_name: str, prefetch: int = 1, timeout: int = 30_000) -> Consumer:
        return self._consumer(timeout / 1000)


class _ClaimingConsumer(Consumer):
    def __init__(self, claimant: ShardClaimant, slots: Slots, suspects: deque[Suspect], timeout: float) -> None:
        self._claimant = claimant
        self._slots = slots
        self._suspects = suspects
        self._timeout = timeout
        self._filled = 0  # how many slots the last claim took, if it left none free and more runs may be ready

    def __next__(self) -> MessageProxy | None:
        if self._filled:
            self._slots.gather(self._filled)
            self._filled = 0
        room, claims = self._slots.take_free(self._timeout), list[Claim]()
        if not room:
            return None
        try:
            claims, suspects, may_have_more, lacking_key = self._claimant.next(room)
            if lacking_key:
                _warn_once(lacking_key)
            self._suspects.extend(suspects)
        finally:
            self._slots.give_back(room - len(claims))
        if may_have_more:
            self._slots.expect_runs()
            self._filled = room if len(claims) == room else 0
        return MessageProxy(Message[Any](QUEUE, ACTOR, (claims,), {}, {}, "claims", 0)) if claims else None

    def ack(self, message: MessageProxy) -> None:
        """There is nothing to acknowledge: each run's lease keeps it from being lost."""

    def nack(self, message: MessageProxy) -> None:
        """A run that could not be started is not renewed, so the reaper finds it."""
