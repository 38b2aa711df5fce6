"""The one way from the executor, queued failure recovery and the persister to a logger."""

from collections import Counter
from collections.abc import Mapping
from threading import RLock
from typing import Literal, Protocol

Severity = Literal["debug", "info", "warning", "error"]


class Logger(Protocol):
    """What Runner needs of a logger. The standard library's has it."""

    def debug(self, message: str, /, *, extra: Mapping[str, object]) -> object: ...
    def info(self, message: str, /, *, extra: Mapping[str, object]) -> object: ...
    def warning(self, message: str, /, *, extra: Mapping[str, object]) -> object: ...
    def error(self, message: str, /, *, extra: Mapping[str, object]) -> object: ...


class Losses:
    """Counts the diagnostics of this process that raised (`contained`) or found their queue full (`dropped`)."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._lock = RLock()  # a signal handler may log while its thread is counting

    def count(self, kind: Literal["contained", "dropped"]) -> None:
        with self._lock:
            self._counts[kind] += 1

    def __getitem__(self, kind: str) -> int:
        return self._counts[kind]


losses = Losses()


class Guard:
    """Calls a logger once, and contains whatever that call raises."""

    def __init__(self, logger: Logger | None) -> None:
        self._logger = logger

    def __call__(self, severity: Severity, message: str, **context: object) -> None:
        if self._logger is None:
            return
        try:
            getattr(self._logger, severity)(message, extra=context)
        except BaseException:
            # Reporting this would need the very thing that just failed.
            losses.count("contained")
