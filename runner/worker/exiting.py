"""Ends a process that a blocked log stream or a stuck thread would keep alive."""

import atexit
import os
import threading

FLUSH_SECONDS = 2.0  # for what waits in the outboxes
EXIT_SECONDS = 3.0


class ForcedExit:
    """Create it before the app is imported: exit hooks run last to first, so the app's get their turn."""

    def __init__(self) -> None:
        self._armed = False
        atexit.register(self._now)

    def arm(self) -> None:
        self._armed = True
        timer = threading.Timer(EXIT_SECONDS, self._now)
        timer.daemon = True
        timer.start()

    def _now(self) -> None:
        # Ahead of logging's own exit hook, which waits for the lock of a blocked handler.
        if self._armed:
            os._exit(0)
