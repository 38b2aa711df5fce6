"""Shares a process's threads among its queues."""

import threading


class Slots:
    """A message is fetched only for a thread that is free, so no run waits in this process behind a long one.

    Queues that may hold messages take turns.
    """

    def __init__(self, count: int) -> None:
        self._count = self._free = count
        self._rung: dict[str, None] = {}
        self._closed = False
        self._changed = threading.Condition(threading.Lock())

    def ring(self, queue: str) -> None:
        """Say that `queue` may hold messages."""
        with self._changed:
            self._rung[queue] = None
            if self._free:
                self._changed.notify_all()

    def take(self, queue: str, timeout: float) -> int:
        """Wait for the queue's turn, and take every free slot. Zero if the time ran out."""

        def ready() -> bool:
            return self._free > 0 and not self._closed and next(iter(self._rung), None) == queue

        with self._changed:
            if not self._changed.wait_for(ready, timeout):
                return 0
            del self._rung[queue]
            taken, self._free = self._free, 0
            return taken

    def give_back(self, count: int) -> None:
        with self._changed:
            self._free += count
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True

    @property
    def idle(self) -> bool:
        return self._free == self._count
