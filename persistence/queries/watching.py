"""Tells any number of waiting readers, threads and tasks alike, when their runs change.

The store publishes on a run's channel when its stream grows or it comes to rest. The message has no content: it marks
the run's watches as *stale*. One background thread holds the subscription, reads a page for each stale watch whose
reader is waiting, many in one script, and hands the pages over. A reader that is busy is not read for, so a slow one
piles up nothing. Where nothing is pushed, a timer marks each watch as stale instead.
"""

import asyncio
import contextvars
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from persistence.errors import StoreRefused, StoreUnavailable
from persistence.model.records import Status
from persistence.queries.output import StoredPage, read_pages
from persistence.redis.bridge import Alarm, call_async, ring_all
from persistence.redis.connection import Connection
from persistence.redis.keys import Keys
from persistence.redis.scripts import Scripts
from persistence.redis.subscriber import Subscriber

READERS_PER_CALL = 500
FIRST_POLL_SECONDS = 0.002
LONGEST_POLL_SECONDS = 0.2
RETRY_SECONDS = 0.1
RECHECK_SECONDS = 60.0
LINGER_SECONDS = 10.0  # the thread and its connections end between one and two such times after the last watch
STOP_SECONDS = 5.0


class Watch:
    """One reader's interest in one run. The reader and the hub's thread share it without a lock.

    The reader sets `alarm` and then looks at `stale`, and the hub does the reverse, so one of them sees both.
    """

    def __init__(self, hub: "_Hub", run_id: str, until: Collection[Status]) -> None:
        self.run_id = run_id
        self._until = until
        self.after: int | None = None
        self.alarm: Alarm | None = None  # set while the reader waits
        self.outcome: StoredPage | Exception | None = None
        self.stale = True
        self.closed = False
        self.poll: asyncio.TimerHandle | None = None
        self.poll_seconds = FIRST_POLL_SECONDS
        self.failing_since: float | None = None
        self._hub = hub

    def next_page(self, after: int | None, seconds: float) -> StoredPage | None:
        """Wait for a page with news. After None, which comes if the time passes or the hub ends, close the watch."""
        self.after, self.outcome = after, None
        self.alarm = alarm = Alarm()
        if not self._hub.is_serving():
            return None
        if self.stale:
            self._hub.look_at(self)
        alarm.wait(seconds)
        if isinstance(outcome := self.outcome, Exception):
            raise outcome
        return outcome

    def is_news(self, page: StoredPage) -> bool:
        return page.status is None or page.status in self._until or self.after not in (None, page.total)

    def close(self) -> None:
        """Takes no lock and does not wait, since the garbage collector may call it for an abandoned stream."""
        self.closed = True
        self._hub.look_at(self)


class Watches:
    """The watches of one client. Their readers outlive an outage of up to `patience` seconds."""

    def __init__(self, connection: Connection, keys: Keys, scripts: Scripts, patience: float) -> None:
        self._new_hub = partial(_Hub, connection, keys, scripts, patience)
        self._hub: _Hub | None = None
        self._lock = threading.Lock()
        self._pid = os.getpid()

    def open(self, run_id: str, until: Collection[Status]) -> Watch:
        """Its reader is woken for new items, for one of the statuses `until`, and if the run is removed."""
        if self._pid != os.getpid():  # a forked child has no thread of its parent's, and one may have held the lock
            self._hub, self._lock, self._pid = None, threading.Lock(), os.getpid()
        with self._lock:
            if not (self._hub and self._hub.is_serving()):
                self._hub = self._new_hub(self._lock)
                self._hub.start()
            self._hub.look_at(watch := Watch(self._hub, run_id, until))
        return watch

    def close(self) -> None:
        """End the thread, and wait for it. Each waiting reader gets None."""
        if (hub := self._hub) and hub.is_serving():
            hub.stop()


# Keeps a forked child from garbage-collecting its parent's hubs. That would take their sockets out of the selector,
# which the parent still uses.
_running_hubs: set["_Hub"] = set()


class _Hub:
    """The background thread. Its private methods run there, on an event loop of its own."""

    def __init__(
        self, connection: Connection, keys: Keys, scripts: Scripts, patience: float, joining: threading.Lock
    ) -> None:
        """`joining` is held while a watch is added, so that the hub does not end at that moment."""
        self._scripts = scripts
        self._prefix = keys.run_channel
        self._patience = patience
        self._joining = joining
        self._pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="runner-watches", daemon=True)
        self._subscriber = Subscriber(connection, self._hear)
        self._inbox: deque[Watch] = deque()  # from readers: the watches that are new, closed, or stale and waited on
        self._inbox_is_due = self._ended = self._was_idle = False
        self._watches: dict[str, set[Watch]] = {}  # by channel
        self._due: dict[Watch, None] = {}  # to be read for, in order
        self._read_is_due = asyncio.Event()
        self._stop_is_due = asyncio.Event()

    def start(self) -> None:
        try:
            self._thread.start()
        except RuntimeError:  # no more threads can be had
            self._ended = True
            self._loop.close()
            raise

    def is_serving(self) -> bool:
        return not self._ended and self._pid == os.getpid()

    def look_at(self, watch: Watch) -> None:
        if self.is_serving():
            self._inbox.append(watch)
            if not self._inbox_is_due:
                self._inbox_is_due = True
                self._call_soon(self._empty_inbox)

    def stop(self) -> None:
        self._call_soon(self._stop_is_due.set)
        self._thread.join(STOP_SECONDS)

    def _call_soon(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the hub has just ended
            self._loop.call_soon_threadsafe(callback, context=contextvars.Context())

    def _run(self) -> None:
        _running_hubs.add(self)
        fault = None
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve(), context=contextvars.Context())
        except Exception as error:
            fault = error
        finally:
            with self._joining:
                self._ended = True
            left = {*self._inbox.copy(), *(watch for watches in self._watches.values() for watch in watches)}
            _hand_over([(watch, fault) for watch in left])
            _running_hubs.discard(self)

    async def _serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            jobs = self._subscriber.run(), self._read(), self._recheck(), self._linger()
            tasks = [group.create_task(job) for job in jobs]
            await self._stop_is_due.wait()
            for task in tasks:
                task.cancel()

    async def _recheck(self) -> None:
        """Some changes are not published, and a subscriber cannot tell. Without this, their readers would never end.

        They are a cancel or purge by a client of format 1, and any change by a Redis user who may not use the channel.
        """
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            for channel in self._watches:
                self._hear(channel)

    async def _linger(self) -> None:
        while not self._ended:
            self._was_idle = not self._watches
            await asyncio.sleep(LINGER_SECONDS)
            with self._joining:
                self._ended = self._was_idle and not self._inbox
        self._stop_is_due.set()

    def _empty_inbox(self) -> None:
        self._inbox_is_due = self._was_idle = False
        while self._inbox:
            watch = self._inbox.popleft()
            channel = self._prefix + watch.run_id
            if watch.closed:
                self._forget(watch, channel)
                continue
            if channel not in self._watches:
                self._subscriber.add(channel)
            self._watches.setdefault(channel, set()).add(watch)
            if watch.stale:
                self._mark_stale(watch)

    def _forget(self, watch: Watch, channel: str) -> None:
        if watch.poll:
            watch.poll.cancel()
        self._due.pop(watch, None)
        if (watches := self._watches.get(channel)) is not None:
            watches.discard(watch)
            if not watches:
                del self._watches[channel]
                self._subscriber.remove(channel)

    def _hear(self, channel: str) -> None:
        for watch in self._watches.get(channel, ()):
            self._mark_stale(watch)

    def _mark_stale(self, watch: Watch) -> None:
        watch.stale = True
        if watch.alarm:
            self._due[watch] = None
            self._read_is_due.set()

    async def _read(self) -> None:
        while await self._read_is_due.wait():
            self._read_is_due.clear()
            while self._due:
                taken = list(islice(self._due, READERS_PER_CALL))
                for watch in taken:
                    del self._due[watch]
                if batch := [watch for watch in taken if watch.alarm and not watch.closed]:
                    await self._read_for(batch)

    async def _read_for(self, batch: list[Watch]) -> None:
        for watch in batch:
            watch.stale = False  # before the read, so that news that comes during it is kept
        readers = [(watch.run_id, watch.after) for watch in batch]
        try:
            pages, is_pushed = await call_async(partial(read_pages, self._scripts, readers), interruptible=True)
        except StoreUnavailable as error:
            await self._wait_out(error, batch)
            return
        for watch in batch[len(pages) :]:  # the reply was full
            self._mark_stale(watch)
        served = list(zip(batch, pages, strict=False))
        for watch, page in served:
            watch.failing_since = None
            if watch.after is not None and page.end < page.total:
                watch.stale = True
            elif self._subscriber.is_down or not is_pushed:
                self._poll_later(watch, had_news=bool(page.texts))
        _hand_over([(watch, page) for watch, page in served if watch.is_news(page)])

    def _poll_later(self, watch: Watch, *, had_news: bool) -> None:
        if watch.poll:
            watch.poll.cancel()
        watch.poll_seconds = FIRST_POLL_SECONDS if had_news else min(watch.poll_seconds * 1.5, LONGEST_POLL_SECONDS)
        watch.poll = self._loop.call_later(watch.poll_seconds, self._mark_stale, watch)

    async def _wait_out(self, error: StoreUnavailable, batch: list[Watch]) -> None:
        """Fail the readers whose patience is over, and try again for the others after a pause."""
        now, failed = time.monotonic(), []
        for watch in batch:
            self._mark_stale(watch)
        for watch in list(self._due):
            watch.failing_since = watch.failing_since or now
            if isinstance(error, StoreRefused) or now - watch.failing_since >= self._patience:
                del self._due[watch]
                failed.append((watch, type(error)(*error.args)))  # a copy each, since raising sets a traceback
        _hand_over(failed)
        await asyncio.sleep(RETRY_SECONDS)


def _hand_over(outcomes: Sequence[tuple[Watch, StoredPage | Exception | None]]) -> None:
    alarms = []
    for watch, outcome in outcomes:
        if alarm := watch.alarm:
            watch.outcome, watch.alarm = outcome, None
            alarms.append(alarm)
    ring_all(alarms)
