"""The life of `runner worker`: start, serve until a signal or the end of a burst, drain, exit."""

import atexit
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from functools import partial

from persistence.errors import StoreUnavailable
from runner.worker import logs
from runner.worker.burst import BurstDisplay
from runner.worker.loading import load_app
from runner.worker.outbox import Outbox, flush
from runner.worker.process import FLUSH_SECONDS, WorkerProcess

TICK_SECONDS = 0.05
EXIT_SECONDS = 3.0


def serve(spec: str, queues: Sequence[str], threads: int, *, burst: bool) -> None:
    atexit.register(_exit_if_done)
    outboxes = [logs.queue_all_logging(), terminal := Outbox("terminal")]
    app = load_app(spec)
    logs.log_to_stderr(logging.CRITICAL if burst and sys.stderr.isatty() else logging.INFO)
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))

    process = WorkerProcess(app, queues, threads)
    display = BurstDisplay()
    process.start()
    answered = time.monotonic()
    while not signals:
        if burst:
            try:
                if not (unfinished := process.unfinished()):
                    break
                answered = time.monotonic()
                terminal.post(partial(display.update, dict(process.tally), unfinished))
            except StoreUnavailable:
                if time.monotonic() - answered > app.settings.store_wait:
                    raise
        time.sleep(TICK_SECONDS)

    process.drain()
    deadline = time.monotonic() + app.settings.drain_timeout
    while not process.idle and len(signals) < 2 and time.monotonic() < deadline:
        time.sleep(TICK_SECONDS / 5)
    process.stop()
    if burst:
        terminal.post(partial(display.finish, dict(process.tally)))
    terminal.post(sys.stdout.flush)
    flush(outboxes, FLUSH_SECONDS)

    # The app's exit hooks get their turn, but neither they nor a stuck thread can keep the process.
    _done.set()
    timer = threading.Timer(EXIT_SECONDS, _exit_if_done)
    timer.daemon = True
    timer.start()


_done = threading.Event()


def _exit_if_done() -> None:
    """Ends the process ahead of logging's own exit hook, which waits for the lock of a blocked handler."""
    if _done.is_set():
        os._exit(0)
