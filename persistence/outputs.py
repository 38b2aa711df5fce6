"""Takes what attempts emit to their runs' streams, with no wait for the caller.

A thread sends the items of all attempts together. And the persister sends an attempt's items ahead of each of its
transitions, so no result is ever stored before the values that led to it. The two may send the same items: each has a
number, and the store skips those that it has.
"""

import threading
import time
from collections import deque
from collections.abc import Iterable
from itertools import islice

from persistence.errors import StoreUnavailable
from persistence.model.entries import Lease
from persistence.model.output import Outgoing, encode_item
from persistence.redis.scripts import Scripts

MOST_UNSENT_ITEMS, MOST_UNSENT_CHARACTERS = 100_000, 16 * 1024 * 1024  # of one attempt
BATCH_ITEMS, BATCH_CHARACTERS = 500, 512 * 1024
GATHER_SECONDS = 0.005  # between batches, so that a busy process sends few and large ones
RETRY_SECONDS = 0.1
IDLE_SECONDS = 5.0  # after which the thread ends


class _Unsent:
    """The items of one attempt that the store has not acknowledged."""

    def __init__(self) -> None:
        self.items = deque[Outgoing]()
        self.first = 1  # the number of the first of them
        self.characters = 0

    @property
    def is_full(self) -> bool:
        return len(self.items) >= MOST_UNSENT_ITEMS or self.characters >= MOST_UNSENT_CHARACTERS

    def drop_before(self, number: int) -> None:
        while self.first < number:
            self.characters -= len(self.items.popleft().text)
            self.first += 1


class Outputs:
    def __init__(self, scripts: Scripts, replicas: int) -> None:
        """An item is kept until so many `replicas` have it: an attempt outlives a failover, and does not emit again."""
        self._replicas = replicas
        self.vault = scripts.vault
        self._scripts = scripts
        self._unsent: dict[Lease, _Unsent] = {}
        self._due: dict[Lease, None] = {}  # the attempts that have unsent items, in the order of their turns
        self._changed = threading.Condition()
        self._has_thread = False

    def open(self, lease: Lease) -> None:
        self._unsent[lease] = _Unsent()

    def close(self, lease: Lease) -> None:
        """The attempt is over, and what it adds from now on is dropped."""
        with self._changed:
            self._unsent.pop(lease, None)
            self._due.pop(lease, None)

    def add(self, lease: Lease, item: Outgoing, *, may_drop: bool) -> None:
        """If too much is unsent, a gap takes the place of an item that `may_drop`, and keeps its mark."""
        with self._changed:
            if (unsent := self._unsent.get(lease)) is None:
                return
            if may_drop and unsent.is_full:
                item, last = item._replace(text=encode_item(self.vault(lease.run_id), "gap")), unsent.items[-1]
                # Gaps in a row merge into one, unless that would lose the mark of another origin.
                if last.text == item.text and item.origin in ("", last.origin):
                    unsent.items[-1] = item if item.mark else last
                    return
            unsent.items.append(item)
            unsent.characters += len(item.text)
            self._due[lease] = None
            self._changed.notify()
            self._ensure_thread()

    def flush(self, lease: Lease) -> None:
        """Return once what the attempt has added so far is stored, or its lease is lost."""
        if (unsent := self._unsent.get(lease)) is None:
            return
        with self._changed:
            end = unsent.first + len(unsent.items)
        while unsent.first < end and lease in self._unsent:
            self._send([lease])

    def _ensure_thread(self) -> None:
        if not self._has_thread:
            try:
                threading.Thread(target=self._send_for_all, name="runner-output", daemon=True).start()
            except RuntimeError:  # the process has no thread to spare, so the next transition sends the items
                return
            self._has_thread = True

    def _send_for_all(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._due, IDLE_SECONDS):
                    self._has_thread = False
                    return
                leases = list(islice(self._due, BATCH_ITEMS))
            try:
                if self._send(leases) < BATCH_ITEMS:
                    time.sleep(GATHER_SECONDS)
            except StoreUnavailable:
                time.sleep(RETRY_SECONDS)

    def _send(self, leases: Iterable[Lease]) -> int:
        """Send one batch of the items of these attempts, and say how many it had."""
        senders, items = self._batch(leases)
        if not items:
            return 0
        rows = [(lease.run_id, lease.token, first, count) for lease, first, count in senders]
        reply = self._scripts.call_replicated("append_output_if_owner", self._replicas, senders=rows, items=items)
        lost = set(reply.lost)
        with self._changed:
            for lease, first, count in senders:
                self._due.pop(lease, None)
                if lease.token in lost:
                    self._unsent.pop(lease, None)
                elif unsent := self._unsent.get(lease):
                    unsent.drop_before(first + count)
                    if unsent.items:  # the attempt goes to the back, so one busy run delays no other
                        self._due[lease] = None
        return len(items)

    def _batch(self, leases: Iterable[Lease]) -> tuple[list[tuple[Lease, int, int]], list[Outgoing]]:
        """For each attempt, the number of its first item and how many it has. Then all the items."""
        senders, items, characters = [], list[Outgoing](), 0
        with self._changed:
            for lease in leases:
                unsent, before = self._unsent.get(lease), len(items)
                for item in unsent.items if unsent else ():
                    if len(items) >= BATCH_ITEMS or characters >= BATCH_CHARACTERS:
                        break
                    items.append(item)
                    characters += len(item.text)
                if unsent and len(items) > before:
                    senders.append((lease, unsent.first, len(items) - before))
        return senders, items
