"""Runs that have crashed their worker twice are tried in processes of their own, until the culprit is alone.

Every run beside a crash is a suspect, and there may be a thousand. So they are split among a few cells, and those of
a cell that crashes are split again. A crash that takes the whole daemon, as a container's memory limit does, takes
every cell with it, so its suspects are tried one at a time.
"""

import threading
import time
from collections.abc import Callable, Sequence

from recovery.decision import CRASH_BUDGET

SUSPECT_AT_CRASHES = CRASH_BUDGET - 1
CELLS_FOR_A_CRASH = 8
MOST_CELLS = 32
GATHER_SECONDS = 0.5


class Suspects:
    """The supervisor's part. The suspects of one crash turn up within moments of each other."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._gathered: dict[str, None] = {}
        self._since = 0.0

    def add(self, *run_ids: str) -> None:
        if not self._gathered:
            self._since = self._clock()
        self._gathered.update(dict.fromkeys(run_ids))

    def split(self, cells: int) -> list[tuple[str, ...]]:
        """The groups to start cells for, beside so many. A suspect that is left out is offered again by the sweep."""
        if not self._gathered or self._clock() - self._since < GATHER_SECONDS:
            return []
        waiting, self._gathered = list(self._gathered), {}
        count = min(len(waiting), CELLS_FOR_A_CRASH, MOST_CELLS - cells)
        return [tuple(waiting[first::count]) for first in range(count)]


class Cell:
    """The child's part. It stands in for the `Deliverer`, with a fixed set of runs in place of queues."""

    stuck_for: Sequence[float] = ()  # the process ends with its runs, and its stuck threads with it

    def __init__(self, suspects: Sequence[str], execute: Callable[[str], object]) -> None:
        self._threads = {
            run_id: threading.Thread(target=execute, args=[run_id], name="runner-suspect", daemon=True)
            for run_id in suspects
        }

    def start(self) -> None:
        for thread in list(self._threads.values()):
            thread.start()

    def abandon(self, thread: threading.Thread, run_id: str) -> None:
        del self._threads[run_id]

    @property
    def idle(self) -> bool:
        return not any(thread.is_alive() for thread in list(self._threads.values()))

    def ring(self, queue: str) -> None: ...
    def close(self) -> None: ...
    def stop(self) -> None: ...
