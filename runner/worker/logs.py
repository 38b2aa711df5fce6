"""Puts every logger of the process behind a bounded queue."""

import logging
import sys
import time
from collections.abc import Mapping
from functools import partial, partialmethod
from typing import Any

from persistence._diagnostics import Logger, losses
from recovery.masking import mask
from runner import plain_text
from runner.execution.attempt import log_context
from runner.worker.outbox import Outbox

_RECORD_FIELDS = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}


def queue_all_logging() -> Outbox:
    """From now on, filters and handlers run on one thread of their own, whenever and wherever they were added.

    Dramatiq logs unguarded, so a handler that raised would kill a worker thread, and one that blocked would stall
    them all. A QueueHandler on the root would miss loggers with their own handlers, and handlers that come later.
    """
    outbox, handle = Outbox("logs"), logging.Logger.handle

    def post(logger: logging.Logger, record: logging.LogRecord) -> None:
        try:
            record.msg, record.args = record.getMessage(), None  # its arguments may change while it waits
        except BaseException:
            losses.count("contained")
            return
        for name, value in (log_context.get() or {}).items():
            vars(record).setdefault(name, value)
        outbox.post(partial(handle, logger, record), len(record.msg))

    logging.Logger.handle = post  # type: ignore[method-assign, assignment]
    logging.captureWarnings(True)
    return outbox


def log_to_stderr(level: int) -> None:
    """The default, for an app that has set up no logging of its own."""
    if not logging.root.handlers:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(HumanFormatter())
        logging.root.addHandler(handler)
        logging.root.setLevel(level)
        logging.getLogger("dramatiq").setLevel(max(level, logging.WARNING))


class HumanFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        context = "".join(f" {name}={_quoted(value)}" for name, value in context_of(record).items())
        clock = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
        line = plain_text.one_line(f"{clock} {record.levelname:<7} {record.getMessage()}{context}")
        if record.exc_info:
            line += "\n" + plain_text.lines(mask(self.formatException(record.exc_info), 16_000))
        return line


def context_of(record: logging.LogRecord) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in _RECORD_FIELDS}


def _quoted(value: object) -> str:
    return repr(value) if isinstance(value, str) and " " in value else str(value)


class QueuedLogger:
    """An injected logger, which need not be the standard library's, behind a queue of its own."""

    def __init__(self, logger: Logger) -> None:
        self.outbox = Outbox("logger")
        self._logger = logger

    def _post(self, severity: str, message: str, /, *, extra: Mapping[str, object]) -> None:
        self.outbox.post(lambda: getattr(self._logger, severity)(message, extra=extra))

    debug = partialmethod(_post, "debug")
    info = partialmethod(_post, "info")
    warning = partialmethod(_post, "warning")
    error = partialmethod(_post, "error")
