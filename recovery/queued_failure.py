"""Queued failure recovery: every failed attempt ends here, and leaves requeued or dead."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from persistence._diagnostics import Guard, Logger
from persistence.errors import StoreUnavailable
from persistence.model.entries import AttemptState, Change, FailureReport, Lease
from persistence.model.records import Failure
from persistence.persister import RunPersister
from persistence.redis.scripts import Verdict
from recovery.classify.causes import MESSAGE_CHARACTERS, describe, failed_children, format_traceback, message_of
from recovery.classify.masking import mask
from recovery.decision import Doubt, Facts, reason_to_dead_letter
from recovery.errors import Lineage, WorkerLost
from recovery.isolation_event import isolation_event
from recovery.retry import Retry

DEFAULT_RETRY = Retry()
DEAD_LETTER_LINE = "Run dead-lettered"


@dataclass(frozen=True, slots=True)
class FailedAttempt:
    lease: Lease
    error: BaseException
    retry: Retry = DEFAULT_RETRY
    changes: Sequence[Change] = ()  # journal changes that are not stored yet
    lineage: Lineage = field(default_factory=Lineage)
    inherited: bool = False  # the attempt only met an earlier doubt, whose cause stays on the record
    fenced: bool = False  # the attempt stopped for a write in doubt, whose result may have arrived since
    undoing: bool = False  # the error came from a saga's undo
    in_flight: bool = False  # the attempt was cut short, so one of its steps may still be running
    step: dict[str, Any] | None = None  # the call that raised the error, for the event
    if_lapsed: bool = False  # a reaper reports the failure, which counts only if the lease is still lapsed


class QueuedFailureRecovery:
    """Decides what becomes of a failed attempt, and stores that with its isolation event."""

    def __init__(self, persister: RunPersister, logger: Logger | None = None) -> None:
        self._persister = persister
        self._log = Guard(logger)

    def recover(self, failed: FailedAttempt) -> Verdict:
        """Never raises. If the store does not answer, the run keeps its lease until that lapses and is reaped."""
        about: dict[str, object] = {"run": failed.lease.run_id}  # the log's context; agent and attempt are added later
        try:
            verdict, report = self._decide_and_store(failed, about)
        except StoreUnavailable:
            verdict, report = Verdict.UNAVAILABLE, None
        except Exception as fault:
            self._log("error", "Recovery broke", **about, error=_headline(_salvage(fault)))
            report = _failure_report(failed, _salvage(failed.error), "", "recovery_failed")
            verdict = self._persister.fail(failed.lease, report, failed.changes)
        self._report(about, verdict, report)
        return verdict

    def _decide_and_store(
        self, failed: FailedAttempt, about: dict[str, object]
    ) -> tuple[Verdict, FailureReport | None]:
        while state := self._persister.attempt_state(failed.lease):
            about.update(agent=state.agent, attempt=state.attempt)
            report = _decide(failed, state)
            verdict = self._persister.fail(failed.lease, report, failed.changes)
            if verdict is not Verdict.REFUSED:  # REFUSED: a write's result or an undo order arrived, so decide again
                return verdict, report
        return Verdict.NOT_OWNER, None

    def _report(self, about: dict[str, object], verdict: Verdict, report: FailureReport | None) -> None:
        if verdict is Verdict.NOT_OWNER:
            self._log("info", "Failure ignored: the lease was lost", **about)
        elif verdict is not Verdict.OK or report is None:
            self._log("error", "Failure not stored: the run is left to the reaper", **about)
        elif report.reason:
            self._log("error", DEAD_LETTER_LINE, **about, reason=report.reason, error=_headline(report.failure))
        else:
            retry_in = round(report.delay, 3)
            self._log("warning", "Run requeued", **about, retry_in=retry_in, error=_headline(report.failure))


def _decide(failed: FailedAttempt, state: AttemptState) -> FailureReport:
    crash = isinstance(failed.error, WorkerLost)
    if failed.inherited and state.failure:
        failure, traceback = state.failure, state.traceback
    else:
        failure, traceback = describe(failed.error), "" if crash else format_traceback(failed.error)

    children = failed_children(failed.error)
    facts = Facts(
        category=failure.category,
        transient=(failed.fenced and not state.fences) or failed.retry.covers(failed.error),
        attempts_left=state.failures + 1 < failed.retry.attempts,
        doubt=_doubt(state),
        crashes=state.crashes + 1 if crash else 0,
        alone=state.alone,
        undoing=failed.undoing,
        recalled=state.recalled,
        child_failed=bool(children),
    )
    backoff = 0 if crash or state.recalled else failed.retry.delay(state.failures + 1, failed.error)
    delay = max(backoff, _until_probe(state))
    report = _failure_report(failed, failure, traceback, reason_to_dead_letter(facts), delay)
    if report.reason and state.tenant:  # an observer of the reaper's dead letters has no other way to know it
        report = replace(report, event=report.event | {"tenant": state.tenant})
    return replace(report, crash=crash, fences_seen=len(state.fences), failed_children=children)


def _doubt(state: AttemptState) -> Doubt:
    if not state.fences:
        return "none"
    return "without_probe" if any(fence.entry.reconcile_after is None for fence in state.fences) else "with_probe"


def _until_probe(state: AttemptState) -> float:
    waited = (state.at - state.doubt_since) / 1e6 if state.doubt_since else 0
    return max(((fence.entry.reconcile_after or 0) - waited for fence in state.fences), default=0)


def _failure_report(
    failed: FailedAttempt, failure: Failure, traceback: str, reason: str | None, delay: float = 0
) -> FailureReport:
    event = isolation_event("run_failed", "dead" if reason else "requeued", failure, failed.lineage)
    event |= {"reason": reason, "retry_in": None if reason else round(delay, 3)}
    if failed.step:
        event["failed_step"] = failed.step
    return FailureReport(
        failure, traceback, event, reason, delay, if_lapsed=failed.if_lapsed, in_flight=failed.in_flight
    )


def _salvage(error: BaseException) -> Failure:
    """Describe an error even if `describe` itself is what broke."""
    try:
        return describe(error)
    except Exception:
        return Failure(None, mask(message_of(error), MESSAGE_CHARACTERS), type(error).__name__, [])


def _headline(failure: Failure) -> str:
    return f"{failure.type}: {failure.message}"
