"""Gives each attempt its own Sentry scope, and reports each dead letter once.

An attempt only notes its scope and where it failed. The report is made by an observer, once the dead letter is stored:
so the reaper's dead letters are reported too, and a Sentry that raises or blocks cannot reach a run.
"""

import linecache
import traceback
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import sentry_sdk
from sentry_sdk.scope import add_global_event_processor, use_isolation_scope

from persistence.model.records import Event
from recovery.classify.causes import real_cause, walk
from recovery.errors import RunTimeout, WorkerLost
from recovery.queued_failure import DEAD_LETTER_LINE
from runner.authoring.app import App
from runner.authoring.context import RunContext

__all__ = ["install"]

ATTEMPTS_KEPT = 10_000
FRAMES_KEPT = 100
FLUSH_SECONDS = 2.0

_WORDED_BY_RUNNER = (RunTimeout.__name__, WorkerLost.__name__)


def install(app: App, *, messages: bool = False) -> None:
    """With `messages`, a report has its error's message, which may hold users' data."""
    reporter = _Reporter(sentry_sdk.get_isolation_scope(), messages)
    app.lifespan(_flush_at_the_end)
    app.around(reporter.scope_attempt)
    app.on("failure_isolated")(reporter.report_if_dead)
    _filter_log_lines()


@dataclass
class _Attempt:
    scope: sentry_sdk.Scope
    error_type: str = ""
    frames: list[dict[str, Any]] = field(default_factory=list)


class _Reporter:
    def __init__(self, apps_scope: sentry_sdk.Scope, messages: bool) -> None:
        self._apps_scope = apps_scope
        self._messages = messages
        self._attempts = OrderedDict[tuple[str, int], _Attempt]()  # those that run, or whose failure is not stored yet

    def scope_attempt(self, run: RunContext) -> Iterator[None]:
        attempt = self._attempts[run.id, run.attempt] = _Attempt(self._new_scope(run.id, run.agent, run.tenant))
        if len(self._attempts) > ATTEMPTS_KEPT:  # the failure of a run that was cancelled is never stored
            self._attempts.popitem(last=False)
        try:
            with use_isolation_scope(attempt.scope):
                yield
        except BaseException as error:
            with suppress(Exception):
                cause = real_cause(walk(error)).error
                attempt.error_type, attempt.frames = type(cause).__name__, _frames(cause)
            raise
        self._attempts.pop((run.id, run.attempt), None)

    def report_if_dead(self, event: Event) -> None:
        if event.event_name != "run_failed" or event.outcome not in ("dead", "requeued"):
            return
        attempt = self._attempts.pop((event.run, event.attempt), None)
        if event.outcome == "dead":
            attempt = attempt or _Attempt(self._new_scope(event.run, event.agent, event.get("tenant")))
            with use_isolation_scope(attempt.scope):
                sentry_sdk.capture_event(self._report(event, attempt))

    def _new_scope(self, run_id: str, agent: str, tenant: str | None) -> sentry_sdk.Scope:
        scope = self._apps_scope.fork()
        scope.clear_breadcrumbs()
        scope.set_new_propagation_context()
        scope.set_tags({"run": run_id, "agent": agent} | ({"tenant": tenant} if tenant else {}))
        return scope

    def _report(self, event: Event, attempt: _Attempt) -> Any:
        cause = event.caught_exception
        has_message = self._messages or cause.type in _WORDED_BY_RUNNER
        error = {
            "type": cause.type,
            "value": cause.message if has_message else f"A run of {event.agent} was dead-lettered as {event.reason}.",
            "mechanism": {"type": "runner", "handled": False},
        }
        tags = {"reason": event.reason, "category": cause.category, "attempt": event.attempt}
        report = {
            "level": "error",
            "transaction": event.agent,
            "exception": {"values": [error]},
            "tags": {name: str(value) for name, value in tags.items() if value},
        }
        if attempt.frames and attempt.error_type == cause.type:
            error["stacktrace"] = {"frames": [_with_source(frame) for frame in attempt.frames]}
        else:  # Sentry would group by the message, which may name a worker
            report["fingerprint"] = [event.agent, event.reason, cause.type]
        return report


def _frames(error: BaseException) -> list[dict[str, Any]]:
    """The error's frames, without Runner's own and without variables, which Sentry's `capture_exception` would send."""
    frames = [
        {
            "abs_path": frame.f_code.co_filename,
            "module": frame.f_globals.get("__name__"),
            "function": frame.f_code.co_name,
            "lineno": line,
        }
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    return [one for one in frames if not str(one["module"]).startswith(("runner.", "contextlib"))][-FRAMES_KEPT:]


def _with_source(frame: dict[str, Any]) -> dict[str, Any]:
    line = linecache.getline(frame["abs_path"], frame["lineno"] or 0).rstrip()
    return {**frame, "filename": frame["abs_path"], "context_line": line}


def _flush_at_the_end() -> Iterator[None]:
    yield
    sentry_sdk.flush(FLUSH_SECONDS)


@cache
def _filter_log_lines() -> None:
    """Drop the event that Sentry makes of a dead letter's log line, and the breadcrumbs of all Runner's lines.

    The event would repeat our own report, and those lines have error messages, which may hold users' data.
    """

    @add_global_event_processor
    def filter_event(event: Any, hint: Any) -> Any:
        if getattr((hint or {}).get("log_record"), "msg", None) == DEAD_LETTER_LINE:
            return None
        if breadcrumbs := event.get("breadcrumbs"):
            breadcrumbs["values"] = [one for one in breadcrumbs["values"] if one.get("category") != "runner"]
        return event
