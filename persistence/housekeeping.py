"""The store's upkeep, in which every worker takes part: the sweep, lapsed leases, and what workers leave behind."""

import math
import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import redis

from persistence.children import Children
from persistence.erasure import scrub_some
from persistence.model.entries import Lease
from persistence.model.records import to_microseconds
from persistence.redis.connection import Connection
from persistence.redis.keys import Keys
from persistence.redis.scripts import Scripts

BATCH_RUNS = 200
BATCH_GENERATIONS = 20
PING_SECONDS = 5
EVENTS_SHARE_OF_MAXMEMORY = 0.1
EVENTS_LEAST_BYTES = 256 * 1024
EVENTS_TRIMMED_PER_CALL = 5000


@dataclass(frozen=True, slots=True)
class Lapsed:
    lease: Lease
    worker: str
    worker_end: str  # how the worker ended, if its supervisor saw that


@dataclass(frozen=True, slots=True)
class Swept:
    """What one sweep found."""

    next_in: float  # seconds until there is more to do, as far as is known
    lapsed: list[Lapsed]
    backlogged: list[str]  # those of the given queues that have ready runs
    schedules_due: Sequence[str] = ()
    to_relay: Sequence[int] = ()  # the shards for which this one has calls


class Housekeeping:
    def __init__(self, connection: Connection, keys: Keys, scripts: Scripts, children: Children) -> None:
        self._children = children
        self._connection = connection
        self._keys = keys
        self._scripts = scripts

    def sweep(self, retention: float, queues: Sequence[str] = (), *, reap: bool, relay: bool = False) -> Swept:
        """Make due runs ready, open gates, expire, see to children and erasures, and find lapsed leases and ticks."""
        reply = self._scripts.call(
            "sweep", batch=BATCH_RUNS, retention=to_microseconds(retention), reap=reap, relay=relay, queues=queues
        )
        if reply.circuits_due:
            self._scripts.call("circuit_sweep", room=BATCH_RUNS)
        if reply.gates_due:
            self._scripts.call("gates_sweep", room=BATCH_RUNS, reap=reap)
        if reply.generations_due:
            self._scripts.call("expire_generations", room=BATCH_GENERATIONS, retention=to_microseconds(retention))
        if reply.children_due:
            self._children.follow_parents()
        if reply.scrub_due:
            scrub_some(self._scripts, attended=False)
        return Swept(
            next_in=math.inf if reply.next_in < 0 else reply.next_in / 1e6,
            lapsed=[Lapsed(Lease(run_id, token), worker, end) for run_id, token, worker, end in reply.lapsed],
            backlogged=reply.backlogged,
            schedules_due=reply.schedules_due,
            to_relay=list(map(int, reply.to_relay)),
        )

    def uptime(self) -> float:
        """The seconds for which the server has surely been up; infinity if this user may not ask."""
        if self._connection.in_cluster:  # the shard may have only just moved to a server that has long been up
            return 0
        with self._connection.reach() as client:
            try:
                return max(0, float(client.info("server")["uptime_in_seconds"]) - 1)
            except redis.ResponseError:
                return math.inf

    def expire_leases_of(self, worker: str, how: str) -> None:
        """Hand the runs of a dead worker to the reapers, without waiting for its leases to lapse."""
        cursor = None
        while cursor != "0":
            cursor = self._scripts.call("lapse_if_held", worker=worker, how=how, cursor=cursor or "0").cursor
        self.forget_workers(leaving=worker)

    def forget_workers(self, leaving: str = "") -> None:
        self._scripts.call("forget_workers", leaving=leaving)

    def trim_events(self) -> None:
        """Drop the oldest of the stream of all events, until it is within its share of Redis's `maxmemory`."""
        with self._connection.reach() as client, suppress(redis.ResponseError):  # INFO or MEMORY may be forbidden
            if not (maxmemory := client.info("memory").get("maxmemory")):
                return
            room = max(maxmemory * EVENTS_SHARE_OF_MAXMEMORY / self._scripts.shard.total, EVENTS_LEAST_BYTES)
            while (size := client.memory_usage(self._keys.events, samples=0) or 0) > room:
                # Entries differ in size, so the stream is measured again after each quarter.
                length = client.xlen(self._keys.events)
                keep = max(int(length * max(room / size, 0.75)), length - EVENTS_TRIMMED_PER_CALL)
                if not client.xtrim(self._keys.events, keep, approximate=False):
                    return

    def listen(self, idle_seconds: float) -> Generator[tuple[str, str], None, None]:
        """Yield each wake-up as a topic and a subject: first ("listening", ""), and ("", "") when idle."""
        with self._connection.reach() as client, client.pubsub() as subscription:
            self._connection.subscribe(subscription, self._keys.wakeup_channel)
            node, heard = self._connection.node, time.monotonic()
            while self._connection.node is node:
                message = subscription.get_message(timeout=idle_seconds)
                if message is None:
                    # A host that vanishes closes no connection, so only an unanswered ping shows it.
                    if (silence := time.monotonic() - heard) > 2 * PING_SECONDS:
                        raise redis.TimeoutError("No answer to a ping")
                    if silence > PING_SECONDS:
                        subscription.ping()
                    yield "", ""
                    continue
                heard = time.monotonic()
                if message["type"] == "pong":
                    yield "", ""
                elif message["type"] in ("subscribe", "ssubscribe"):
                    yield "listening", ""
                elif message["type"] == "sunsubscribe":  # the shard has moved
                    return
                else:
                    topic, _, subject = message["data"].partition(" ")
                    yield topic, subject
