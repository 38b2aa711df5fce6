"""Spans that no span processor or exporter can hold up.

OpenTelemetry calls its processors from `start_span` and `end`, and `SimpleSpanProcessor` exports right there. So a run
only queues those calls, with their times. One thread starts spans and another ends them, so that a slow exporter does
not delay the next span's id. A run waits for that id only when its own code asks, as to start a span or to spawn.
"""

import atexit
import contextvars
import os
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from opentelemetry.trace import INVALID_SPAN, Span, SpanContext

from persistence._diagnostics import losses
from persistence.redis.bridge import off_loop

CAPACITY = 10_000
PATIENCE_SECONDS = 1.0


class _CallQueue:
    """A thread that makes calls in order. A call that finds it full, or that raises, is counted and lost."""

    def __init__(self, name: str) -> None:
        self._calls = SimpleQueue[Callable[[], object]]()
        self._stalled = False  # a caller has waited in vain, and the thread has not caught up since
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def post(self, call: Callable[[], object]) -> bool:
        if has_room := self._calls.qsize() < CAPACITY:
            self._calls.put(call)
        else:
            losses.count("dropped")
        return has_room

    def wait_for(self, done: threading.Event) -> None:
        if not (self._stalled or done.is_set() or off_loop(partial(done.wait, PATIENCE_SECONDS))):
            self._stalled = True
            self._calls.put(partial(setattr, self, "_stalled", False))

    def flush(self) -> None:
        reached = threading.Event()
        if self.post(reached.set):
            self.wait_for(reached)

    def _serve(self) -> None:
        while True:
            try:
                self._calls.get()()
            except BaseException:
                losses.count("contained")


class _Queues(NamedTuple):
    starts: _CallQueue
    ends: _CallQueue


_queues_lock = threading.Lock()


def _queues() -> _Queues:
    with _queues_lock:
        return _start_queues()


@cache
def _start_queues() -> _Queues:
    atexit.register(flush)  # after the provider's own exit hook, and so it runs before that
    return _Queues(_CallQueue("runner-span-starts"), _CallQueue("runner-span-ends"))


os.register_at_fork(after_in_child=_start_queues.cache_clear)


def flush() -> None:
    for calls in _queues():
        calls.flush()


class QueuedSpan(Span):
    """Stands for the span that `start` makes, given the time. Until then, or if that fails, its id is the parent's."""

    def __init__(self, start: Callable[[int], Span], parent: Span) -> None:
        self._span: Span = INVALID_SPAN
        self._parent = parent
        self._started = threading.Event()
        self._queues = _queues()
        context = contextvars.copy_context()  # a processor may read the run's context variables
        if not self._queues.starts.post(partial(context.run, self._start, start, time.time_ns())):
            self._started.set()

    def _start(self, start: Callable[[int], Span], at: int) -> None:
        try:
            self._span = start(at)
        finally:
            self._started.set()

    def so_far(self) -> Span:
        """The real span if there is one yet, or else its nearest ancestor. It never waits."""
        if self._span is not INVALID_SPAN:
            return self._span
        return self._parent.so_far() if isinstance(self._parent, QueuedSpan) else self._parent

    def _awaited(self) -> Span:
        self._queues.starts.wait_for(self._started)
        return self.so_far()

    def _post(self, method: str, *args: Any, **kwargs: Any) -> None:
        self._queues.starts.post(lambda: getattr(self._span, method)(*args, **kwargs))

    def get_span_context(self) -> SpanContext:
        return self._awaited().get_span_context()

    def is_recording(self) -> bool:
        return self._awaited().is_recording()

    def __getattr__(self, name: str) -> Any:
        """What the SDK's spans have beyond the API, such as `name`."""
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._awaited(), name)

    def end(self, end_time: int | None = None) -> None:
        at = end_time or time.time_ns()
        self._queues.starts.post(lambda: self._queues.ends.post(partial(self._span.end, at)))

    def set_attributes(self, attributes: Any) -> None:
        self._post("set_attributes", dict(attributes))

    def set_attribute(self, key: str, value: Any) -> None:
        self._post("set_attribute", key, value)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        self._post("add_event", name, attributes, timestamp or time.time_ns())

    def add_link(self, context: SpanContext, attributes: Any = None) -> None:
        self._post("add_link", context, attributes)

    def update_name(self, name: str) -> None:
        self._post("update_name", name)

    def set_status(self, status: Any, description: str | None = None) -> None:
        self._post("set_status", status, description)

    def record_exception(self, exception: BaseException, *args: Any, **kwargs: Any) -> None:
        """Not queued, since the traceback is dropped when the attempt ends. It calls no processor."""
        self._awaited()
        self._span.record_exception(exception, *args, **kwargs)
