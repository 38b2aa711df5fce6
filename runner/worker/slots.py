"""When a worker process claims, and for how many runs."""

import threading

GATHER_SECONDS = 0.005


class Slots:
    """A run is claimed only for a slot that is free, so no run waits in this process behind a long one."""

    def __init__(self, count: int) -> None:
        self._count = self._free = count
        self._may_have_runs = True
        self._closed = False
        self._awaited = 1  # how many free slots are worth waking the claiming thread for
        self._changed = threading.Condition(threading.Lock())

    def expect_runs(self) -> None:
        """Say that one of the process's queues may have ready runs."""
        with self._changed:
            self._may_have_runs = True
            if self._free:
                self._changed.notify()

    def take_free(self, timeout: float) -> int:
        """Wait until a claim is worth making, and take every free slot. Zero if the time ran out."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._free and self._may_have_runs and not self._closed, timeout):
                return 0
            # Cleared before the claim is sent, so that a wake-up which crosses its reply is not lost.
            self._may_have_runs = False
            taken, self._free = self._free, 0
            return taken

    def gather(self, filled: int) -> None:
        """After a claim that `filled` every free slot, wait a moment for as many to be free again, or for half of all.

        A claim of several runs costs little more than a claim of one, so a backlog of short runs is taken in batches.
        """
        with self._changed:
            self._awaited = max(1, min(filled, self._count // 2))
            self._changed.wait_for(lambda: self._free >= self._awaited, GATHER_SECONDS)
            self._awaited = 1

    def give_back(self, count: int = 1) -> None:
        with self._changed:
            self._free += count
            if self._may_have_runs and self._free >= self._awaited:
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True

    @property
    def idle(self) -> bool:
        return self._free == self._count
