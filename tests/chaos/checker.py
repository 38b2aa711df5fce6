"""Holds what Runner stored about a run against what the ledger says happened. Each check yields its breaches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from persistence.model.options import NO_FLOW, Flow
from recovery.decision import CRASH_BUDGET
from runner import Event, Run
from tests.chaos.approving import Decision
from tests.chaos.faults import Blow
from tests.chaos.plan import BUDGET, CENTS, PAYMENTS
from tests.chaos.stores import Loss
from tests.chaos.world import Deed

LEASE_ENDS = ("run_completed", "run_released", "run_waiting", "failure_isolated")
PLANNED_FAILURES = {"retried": "ConnectionRefusedError", "doomed": "ValueError", "budgeted": "OverBudget"}
PLANNED_DEATHS = {"doomed": "not_retryable", "budgeted": "over_budget"}


@dataclass(frozen=True)
class Tenure:
    """One lease, as the run's events tell it."""

    attempt: int
    start: float
    end: float
    ending: Event | None

    def covers(self, deed):
        return deed.attempt == self.attempt and self.start <= deed.at <= self.end

    def meets(self, fault):
        return fault.start <= self.end and self.start <= fault.end

    @property
    def left_doubt(self):
        if not self.ending or self.ending.kind != "failure_isolated":
            return False
        # A lost worker's run is requeued at once, unless it has to wait for a probe.
        awaits_probe = self.ending.caught_exception.category == "worker_lost" and bool(self.ending.retry_in)
        return awaits_probe or self.ending.reason == "write_in_doubt"


@dataclass(frozen=True)
class Case:
    """All that is known of one accepted run."""

    kind: str
    run: Run | None
    events: list[Event]
    journal: list[Deed]
    deeds: list[Deed]
    blows: list[Blow]
    flow: Flow = NO_FLOW
    cancelled: bool = False  # the operator's cancel was accepted
    losses: Sequence[Loss] = ()  # the killed primaries that had its shard
    decisions: Sequence[Decision] = ()  # that the approver sent
    undo_ordered: float | None = None  # when the operator's cancel with undo was acknowledged

    @property
    def marks(self):
        """The events that began or ended a lease. A cancel ends one only if the run was running."""
        marks = []
        for event in self.events:
            ends_by_cancel = event.kind == "run_cancelled" and marks and marks[-1].kind == "run_started"
            if ends_by_cancel or event.kind in ("run_started", *LEASE_ENDS):
                marks.append(event)
        return marks

    @property
    def tenures(self):
        marks = self.marks
        return [
            Tenure(mark.attempt, seconds_of(mark), seconds_of(after) if after else float("inf"), after)
            for mark, after in zip(marks, [*marks[1:], None], strict=False)
            if mark.kind == "run_started"
        ]

    def did(self, what):
        return [deed for deed in self.deeds if deed.what == what]

    def was_struck(self, tenure):
        """Whether the process that had this lease was killed or frozen meanwhile."""
        holders = {pid for deed in self.did("begin") if tenure.covers(deed) for pid in (deed.pid, deed.daemon)}
        return any(blow.victim in holders and tenure.meets(blow) for blow in self.blows)

    def was_maybe_struck(self, tenure):
        """Whether it lost its primary, or any process was struck and the ledger does not say which had the lease."""
        has_begun = any(map(tenure.covers, self.did("begin")))
        return any(map(tenure.meets, self.losses if has_begun else [*self.losses, *self.blows]))

    def may_have_lost(self, deed):
        """Whether the deed's result can have gone with a primary: one was killed after it, under the same lease."""
        tenures = [tenure for tenure in self.tenures if tenure.covers(deed)] if self.losses else []
        return any(deed.at <= loss.end and loss.start <= tenure.end for loss in self.losses for tenure in tenures)

    def lost_a_write(self, tenure):
        # The first attempt of a "retried" order is refused its payment, which leaves no deed. It has just reserved.
        what = "reserve" if (self.kind, tenure.attempt) == ("retried", 1) else "pay"
        return any(tenure.covers(deed) and self.may_have_lost(deed) for deed in self.did(what))


def lost(case):
    if case.run is None:
        yield "it is gone"
    elif case.run.status not in ("completed", "dead", "cancelled"):
        yield f"it is still {case.run.status}"


def repeated_effects(case):
    for item, times in Counter(deed.item for deed in case.did("pay")).items():
        if times > 1:
            yield f"item {item} was paid {times} times"


def stale_writes(case):
    tenures = case.tenures
    marks = [event.kind == "run_started" for event in case.marks]
    if marks != [index % 2 == 0 for index in range(len(marks))]:
        yield "a lease began while another stood, or ended twice"
    changes = [event for event in case.events if "resolved_as" not in event]  # a report may come at any time
    if any(event.kind == "run_completed" for event in changes[:-1]):
        yield "it changed after it had completed"
    for deed in case.journal:
        # The holder of a fence may report a payment late.
        if deed.what != "pay" and not any(tenure.covers(deed) for tenure in tenures):
            yield f"its journal has a {deed.what} that attempt {deed.attempt} made without the lease"
    if case.run and case.run.status == "completed":
        *used, finish = (Deed(*fields) for fields in case.run.result)
        if not tenures[-1].covers(finish):
            yield f"attempt {finish.attempt} gave the result, but attempt {tenures[-1].attempt} had the lease"
        kept = [deed for deed in used if deed in case.journal or not case.may_have_lost(deed)]
        if sorted(kept) != sorted(deed for deed in case.journal if deed.item >= 0):  # no result has a refund
            yield "its journal is not the one that its result was made from"


def unexplained_doubts(case):
    for tenure in case.tenures:
        if tenure.left_doubt and not (case.was_struck(tenure) or case.lost_a_write(tenure)):
            yield f"attempt {tenure.attempt} left a write in doubt, and its process was neither killed nor frozen"


def unexplained_crash_loops(case):
    """Faults may strike one run so often in a row that Runner blames the run. The operator then redrives it."""
    tenures = case.tenures
    for index, last in enumerate(tenures):
        if last.ending and last.ending.get("reason") == "crash_loop":
            struck = [one for one in tenures[: index + 1] if case.was_struck(one) or case.was_maybe_struck(one)]
            if len(struck) < CRASH_BUDGET:
                yield f"it was taken for a crash loop, and faults struck only {len(struck)} of its attempts"


def repeated_steps(case):
    """A payment's fence carries the steps before it into the journal."""
    if payments := case.did("pay"):
        for deed in case.did("look_up") + case.did("reserve"):
            earlier = [one for one in case.did(deed.what) if one.attempt < deed.attempt]
            if deed.attempt > payments[0].attempt and not any(map(case.may_have_lost, earlier)):
                yield f"attempt {deed.attempt} made a {deed.what} that had finished"


def wrong_outcomes(case):
    if any(lost(case)):
        return
    expected = ("dead", PLANNED_DEATHS[case.kind]) if case.kind in PLANNED_DEATHS else ("completed", None)
    if case.cancelled:
        if case.run.status != "cancelled":
            yield f"it is {case.run.status}, though it was cancelled"
    elif (case.run.status, case.run.reason) != expected:
        yield f"it is {case.run.status} ({case.run.reason})"
    elif not {deed.item for deed in case.did("pay")} >= set(range(PAYMENTS[case.kind])):
        yield "it ended without a payment"
    elif case.kind not in ("budgeted", "denied") and any(deed.item >= PAYMENTS[case.kind] for deed in case.did("pay")):
        yield "it made a payment too many"
    for event in case.events:
        if event.kind == "failure_isolated":
            cause = event.caught_exception
            if cause.category != "worker_lost" and cause.type != PLANNED_FAILURES.get(case.kind):
                yield f"attempt {event.attempt} failed with {cause.type}: {cause.message}"


def wrong_undos(case):
    if case.undo_ordered:
        return
    if case.kind != "undone":
        if any(deed.item < 0 for deed in case.did("pay")):
            yield "it was refunded, and no saga had failed"
    elif case.run and case.run.status == "completed":
        yield from _wrong_refunds(case, range(PAYMENTS[case.kind]))


def wrong_undos_after_cancel(case):
    """The run was held when the undo was ordered, so its write in flight was already in the ledger."""
    if case.undo_ordered and case.run and case.run.status == "cancelled":
        yield from _wrong_refunds(case, [item for item in _items(case) if item >= 0])
        if any(deed.item >= 0 and deed.at > case.undo_ordered for deed in case.did("pay")):
            yield "it made a payment after the cancel"


def _wrong_refunds(case, paid):
    """The ledger must have the items `paid`, and then their refunds, newest first."""
    if (items := _items(case)) != [*paid, *(-1 - item for item in reversed(paid))]:
        yield f"its payments and refunds were {items}"


def _items(case):
    return list(dict.fromkeys(deed.item for deed in case.did("pay")))


def unapproved_payments(case):
    """A payment may come before the approver has the reply. Its fence takes the approval's event to the replicas."""
    sent = [one.sent for one in case.decisions if one.is_approval]
    for deed in case.did("pay") if case.kind in CENTS else ():
        stored = [seconds_of(event) for event in case.events if event.kind == "request_approved"]
        if not all(one.is_approval for one in case.decisions):
            yield "it paid, though it was denied"
        elif not all(any(at <= deed.at for at in times) for times in (sent, stored)):
            yield "it paid before it had an approval"


def lost_decisions(case):
    """Only a killed primary may lose a decision that was acknowledged."""
    for one in [one for one in case.decisions if one.acknowledged][:-1]:
        if not any(one.sent <= loss.end and loss.start <= one.acknowledged for loss in case.losses):
            yield "it was asked about again after a decision"
    if case.kind == "denied" and case.run and case.run.status == "completed" and not case.decisions:
        yield "it took a denial that nobody gave"


def passed_budgets(case):
    """A call's usage may go with its worker or its lease, so each attempt that ended so excuses one payment more."""
    if case.kind == "budgeted":
        failures = [event for event in case.events if event.kind == "failure_isolated"]
        excused = sum(
            one.caught_exception.category == "worker_lost" or one.reason == "write_in_doubt" for one in failures
        )
        if (paid := len({deed.item for deed in case.did("pay")})) > BUDGET + excused:
            yield f"it paid {paid} cents of a budget of {BUDGET}"


CHECKS = {
    "lost runs": lost,
    "repeated once effects": repeated_effects,
    "stale writes accepted": stale_writes,
    "doubts that no fault explains": unexplained_doubts,
    "crash loops that no faults explain": unexplained_crash_loops,
    "finished steps paid for again": repeated_steps,
    "wrong outcomes": wrong_outcomes,
    "sagas undone wrongly": wrong_undos,
    "cancels undone wrongly": wrong_undos_after_cancel,
    "payments without an approval": unapproved_payments,
    "decisions lost or made up": lost_decisions,
    "budgets passed": passed_budgets,
}


def seconds_of(event):
    return datetime.fromisoformat(event.at).timestamp()
