"""Each check is shown to fail, on a story that is wrong in one way."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from persistence.model.limits import Terms
from persistence.model.options import Flow, RunOptions
from persistence.model.records import to_datetime, to_iso
from persistence.permits import Asking, Permit
from runner import Event
from tests.chaos.approving import Decision
from tests.chaos.checker import CHECKS, Case
from tests.chaos.faults import Blow
from tests.chaos.findings import Findings
from tests.chaos.flow_checker import FLOW_CHECKS
from tests.chaos.operating import Pause
from tests.chaos.stores import Loss
from tests.chaos.world import Deed
from tests.persistence import stages
from tests.persistence.flow_model import flow_keys

CHILD, DAEMON, OTHER = 11, 10, 21


def event(kind, attempt, at, **fields):
    return Event(kind=kind, attempt=attempt, at=to_iso(to_datetime(at * 1_000_000)), **fields)


def failure(category="worker_lost", reason="write_in_doubt", retry_in=None):
    cause = Event(category=category, type="Trouble", message="")
    return event("failure_isolated", 1, 20, caught_exception=cause, reason=reason, retry_in=retry_in)


def deed(what, attempt, at):
    return Deed("run", what, 0, attempt, *((CHILD, DAEMON) if attempt == 1 else (OTHER, 20)), at)


def completed(*result):
    return SimpleNamespace(status="completed", reason=None, result=result)


# Attempt 1 paid and was frozen. Attempt 2 completed the run, and attempt 1 woke to find its lease gone.
LOOK_UP, PAY, FINISH = deed("look_up", 1, 12), deed("pay", 1, 13), deed("finish", 2, 31)
STALE_LOOK_UP, STALE_FINISH = deed("look_up", 1, 32), deed("finish", 1, 33)
FIRST, SECOND, END = event("run_started", 1, 10), event("run_started", 2, 30), event("run_completed", 2, 40)
SOUND = Case(
    kind="plain",
    run=completed(LOOK_UP, PAY, FINISH),
    events=[FIRST, failure(), SECOND, END],
    journal=[LOOK_UP, PAY],
    deeds=[deed("begin", 1, 11), LOOK_UP, PAY, FINISH, STALE_FINISH],
    blows=[Blow(DAEMON, 14, 32)],
)


def paying(kind, *items):
    """The same story, with these payments after the first."""
    ending = {"run": SimpleNamespace(status="dead", reason="over_budget")} if kind == "budgeted" else {}
    return {"kind": kind, "deeds": [*SOUND.deeds, *(PAY._replace(item=item) for item in items)], **ending}


def primary_killed(start, end):
    return {"blows": [], "losses": [Loss(frozenset(), start, end)]}


def crash_loop(*blows):
    """Two more attempts were lost before they began, and the operator redrove the run."""
    second = [event("run_started", 2, 21), Event(failure(reason=None), at=event("", 2, 23).at)]
    third = [event("run_started", 3, 24), Event(failure(reason="crash_loop"), at=event("", 3, 26).at)]
    return {"events": [FIRST, failure(), *second, *third, SECOND, END], "blows": [Blow(DAEMON, 14, 15), *blows]}


def cancelled_with_undo(*items, at=14):
    return paying("revocable", *items) | {
        "run": SimpleNamespace(status="cancelled", reason=None),
        "cancelled": True,
        "undo_ordered": at,
    }


def decided(*decisions, kind="approved", stored=12.5):
    """The same story. The run's events have an approval at the time `stored`."""
    approval = [event("request_approved", 1, stored)] if stored else []
    return {"kind": kind, "decisions": decisions, "events": [FIRST, *approval, *SOUND.events[1:]]}


APPROVAL, DENIAL = Decision(True, 12.4, 12.6), Decision(False, 12.4, 12.6)
UNPAID = {
    "run": completed(LOOK_UP, FINISH),
    "journal": [LOOK_UP],
    "deeds": [one for one in SOUND.deeds if one != PAY],
}
ALSO_SOUND = {
    "a cancel that undid each write": cancelled_with_undo(1, -2, -1),
    "an approved payment": decided(APPROVAL),
    "a payment before the approver had the reply": decided(Decision(True, 12.4, 15)),
    "an approval whose reply was lost": decided(Decision(True, 12.4)),
    "an approval that went with a primary": decided(Decision(True, 5, 6), APPROVAL)
    | {"losses": [Loss(frozenset(), 5, 7)]},
    "a denied payment": decided(DENIAL, kind="denied", stored=None) | UNPAID,
    "three blows in a row": crash_loop(Blow(OTHER, 22, 22), Blow(OTHER, 25, 25)),
    "an undone saga": paying("undone", 1, -2, -1),
    "a saga that stands": paying("saga", 1),
    "a cent that went with its worker": paying("budgeted", 1, 2),
    "a payment's result that went with a primary": primary_killed(13, 14),
    "a read's result that went with a primary": primary_killed(12, 14)
    | {"journal": [PAY], "deeds": [*SOUND.deeds, deed("look_up", 2, 31)]},
}
WRONG = {
    "lost runs": {
        "gone": {"run": None},
        "gone with a primary": primary_killed(13, 14) | {"run": None},
        "stranded": {"run": SimpleNamespace(status="queued")},
    },
    "repeated once effects": {
        "refunded twice after a cancel": cancelled_with_undo(-1, -1),
        "paid twice": {"deeds": [*SOUND.deeds, deed("pay", 2, 31)]},
        "after a killed primary": primary_killed(13, 14) | {"deeds": [*SOUND.deeds, deed("pay", 2, 31)]},
    },
    "stale writes accepted": {
        "the old owner's result": {"run": completed(LOOK_UP, PAY, STALE_FINISH)},
        "the old owner's read": {"run": completed(STALE_LOOK_UP, PAY, FINISH), "journal": [STALE_LOOK_UP, PAY]},
        "an overwritten journal": {"journal": [deed("look_up", 1, 14), PAY]},
        "a result that no primary took": {"journal": [PAY], "losses": [Loss(frozenset(), 21, 22)]},
        "the old owner's result, after a killed primary": primary_killed(13, 14)
        | {"run": completed(LOOK_UP, PAY, STALE_FINISH)},
        "two owners": {"events": [FIRST, SECOND, END]},
        "a change after the end": {"events": [*SOUND.events, event("step_reported_late", 2, 41)]},
    },
    "doubts that no fault explains": {
        "no fault": {"blows": []},
        "another process's fault": {"blows": [Blow(OTHER, 14, 32)]},
        "an earlier fault": {"blows": [Blow(CHILD, 1, 7)]},
        "a later fault": {"blows": [Blow(CHILD, 21, 27)]},
        "a primary killed before the payment": primary_killed(11, 12),
        "a primary killed after the lease": primary_killed(21, 22),
        "a doubt for a probe": {"blows": [], "events": [FIRST, failure(reason=None, retry_in=7), SECOND, END]},
    },
    "crash loops that no faults explain": {
        "two blows": crash_loop(Blow(OTHER, 22, 22)),
    },
    "finished steps paid for again": {
        "a second look": {"deeds": [*SOUND.deeds, deed("look_up", 2, 31)]},
    },
    "wrong outcomes": {
        "dead": {"run": SimpleNamespace(status="dead", reason="recovery_failed")},
        "cancelled by nobody": {"run": SimpleNamespace(status="cancelled", reason=None)},
        "completed after a cancel": {"cancelled": True},
        "completed after a cancel with undo": cancelled_with_undo(1, 2) | {"run": SOUND.run},
        "unpaid": {"deeds": [one for one in SOUND.deeds if one != PAY]},
        "a logger's error": {"events": [FIRST, failure(category=None), SECOND, END]},
        "a payment too many": paying("plain", 1),
        "stopped under its budget": paying("budgeted"),
    },
    "sagas undone wrongly": {
        "a refund missing": paying("undone", 1, -2),
        "oldest first": paying("undone", 1, -1, -2),
        "a saga that had ended well": paying("saga", 1, -2, -1),
    },
    "cancels undone wrongly": {
        "nothing undone": cancelled_with_undo(1),
        "the write in flight stands": cancelled_with_undo(1, -1),
        "oldest first": cancelled_with_undo(1, -1, -2),
        "a refund of what was not paid": cancelled_with_undo(1, -3, -2, -1),
        "a payment after the cancel": cancelled_with_undo(-1, at=12),
    },
    "payments without an approval": {
        "nobody was asked": decided(stored=None),
        "before the approval was sent": decided(Decision(True, 14, 15)),
        "before it was stored": decided(Decision(True, 12.4, 15), stored=14),
        "an approval that was never stored": decided(Decision(True, 12.4), stored=None),
        "after a denial": decided(DENIAL, kind="denied"),
    },
    "decisions lost or made up": {
        "asked twice": decided(Decision(True, 5, 6), APPROVAL),
        "denied by nobody": decided(kind="denied", stored=None) | UNPAID,
    },
    "budgets passed": {
        "more than a lost worker explains": paying("budgeted", 1, 2, 3),
        "with no lost worker": paying("budgeted", 1, 2) | {"events": [FIRST, END]},
    },
}


def failed_checks(case):
    return [name for name, check in CHECKS.items() if any(check(case))]


def test_a_sound_run_passes_every_check():
    assert failed_checks(SOUND) == []


@pytest.mark.parametrize("how", ALSO_SOUND)
def test_what_the_docs_allow_passes_every_check(how):
    assert failed_checks(replace(SOUND, **ALSO_SOUND[how])) == []


@pytest.mark.parametrize(("check", "how"), [(check, how) for check in CHECKS for how in WRONG[check]])
def test_a_wrong_run_fails_its_check_and_no_other(check, how):
    assert failed_checks(replace(SOUND, **WRONG[check][how])) == [check]


def test_only_a_daemon_that_never_reached_redis_may_end_unasked():
    findings = Findings()
    ends = [SimpleNamespace(pid=pid, returncode=code) for pid, code in [(1, 3), (2, 3), (3, 1)]]

    findings.add_ends(ends, served={2})

    assert findings.breaches["daemons that ended unasked"] == [
        "daemon 2: it exited with code 3",
        "daemon 3: it exited with code 1",
    ]


KEYED, OF_TENANT, FREE = Flow(concurrency_key="chat"), Flow(tenant="initech"), Flow()


def story(flow, joined, start, end, *, ending="run_completed", work=None, call=None, blows=(), later=()):
    """A run of one attempt. `work` and `call` are from when to when the ledger has it at work, and calling."""
    events = [event("run_enqueued", 0, joined), event("run_started", 1, start)]
    events += [event(ending, 1, end, reason="not_retryable"), *(event(kind, 2, at) for kind, at in later)]
    deeds = [deed(what, 1, at) for what, at in zip(("begin", "pay"), work or (), strict=False)]
    deeds += [deed(what, 1, at) for what, at in zip(("call", "hang_up"), call or (), strict=False)]
    return Case("plain", None, events, [], deeds, list(blows), flow)


def cancelled_in_a_step(flow, *blows):
    return story(flow, 1, 10, 20, ending="run_cancelled", work=(11, 35), blows=blows)


def redriven(start):
    later = [("run_redriven", 25), ("run_started", start), ("run_completed", start + 1)]
    return story(KEYED, 1, 10, 20, ending="failure_isolated", later=later)


def calling(*blows):
    return story(FREE, 1, 10, 40, call=(11, 39), blows=blows)


NEXT_OF_KEY, NEXT_OF_TENANT = (story(flow, 2, 30, 40, work=(31, 39)) for flow in (KEYED, OF_TENANT))
LATE_CALL = story(FREE, 1, 30, 40, call=(31, 39))


def starting(*times):
    return [story(OF_TENANT, 1, at, at + 0.05) for at in times]


SOUND_TOGETHER = {
    "a full rate": starting(10, 10.1, 10.2, 10.3, 10.4, 11.01),
    "one after the other": [story(KEYED, 1, 10, 20, work=(11, 19)), NEXT_OF_KEY],
    "one key of two tenants": [NEXT_OF_KEY, story(KEYED._replace(tenant="acme"), 1, 30, 40)],
    "a redrive at the back": [redriven(41), NEXT_OF_KEY],
    "a key's frozen worker": [cancelled_in_a_step(KEYED, Blow(CHILD, 15, 34)), NEXT_OF_KEY],
    "a worker frozen before it began": [
        story(KEYED, 1, 10, 20, ending="run_cancelled", work=(34, 35), blows=[Blow(CHILD, 11, 33)]),
        NEXT_OF_KEY,
    ],
    "a full tenant": [NEXT_OF_TENANT] * 2,
    "a tenant with a limit of its own": [story(Flow(tenant="acme"), 1, 10, 20)] * 4,
    "a tenant's frozen worker": [cancelled_in_a_step(OF_TENANT, Blow(DAEMON, 15, 34)), *[NEXT_OF_TENANT] * 2],
    "a full service": [calling()] * 3,
    "a caller that is held in a later step": [
        replace(calling(), deeds=[deed(what, 1, at) for what, at in [("call", 11), ("reserve", 12), ("go_on", 39)]]),
        *[LATE_CALL] * 3,
    ],
    "a frozen caller": [calling(Blow(CHILD, 15, 38)), *[LATE_CALL] * 3],
}
WRONG_TOGETHER = {
    "keys with two runs at once": {
        "a step that a cancel did not wait for": [cancelled_in_a_step(KEYED), NEXT_OF_KEY],
        "another process's freeze": [cancelled_in_a_step(KEYED, Blow(OTHER, 15, 34)), NEXT_OF_KEY],
        "an earlier freeze": [cancelled_in_a_step(KEYED, Blow(CHILD, 2, 8)), NEXT_OF_KEY],
        "a later freeze": [cancelled_in_a_step(KEYED, Blow(CHILD, 33, 39)), NEXT_OF_KEY],
    },
    "keys out of order": {
        "overtaken": [story(KEYED, 3, 10, 20), NEXT_OF_KEY],
        "a redrive at the front": [redriven(26), NEXT_OF_KEY],
    },
    "running limits of tenants passed": {
        "three leases, which no freeze excuses": [story(OF_TENANT, 1, 10, 20, blows=[Blow(CHILD, 11, 19)])] * 3,
        "a step that a cancel did not wait for": [cancelled_in_a_step(OF_TENANT), *[NEXT_OF_TENANT] * 2],
    },
    "rates of tenants passed": {
        "six in a second": starting(10.5, 10.6, 10.7, 11.1, 11.2, 11.4),
    },
    "running limits of services passed": {
        "four calls": [calling(), *[LATE_CALL] * 3],
        "another process's freeze": [calling(Blow(OTHER, 15, 38)), *[LATE_CALL] * 3],
    },
}


def failed_flow_checks(cases, *pauses):
    findings = Findings()
    findings.add_flow({f"run {number}": case for number, case in enumerate(cases)}, pauses)
    return [name for name, breaches in findings.breaches.items() if breaches]


@pytest.mark.parametrize("how", SOUND_TOGETHER)
def test_sound_runs_pass_every_check_of_flow_control(how):
    assert failed_flow_checks(SOUND_TOGETHER[how]) == []


@pytest.mark.parametrize(("check", "how"), [(check, how) for check in FLOW_CHECKS for how in WRONG_TOGETHER[check]])
def test_wrong_runs_fail_their_check_of_flow_control_and_no_other(check, how):
    assert failed_flow_checks(WRONG_TOGETHER[check][how]) == [check]


@pytest.mark.parametrize("paused", [("queue", "default"), ("agent", "order"), ("tenant", "initech")])
def test_a_start_during_a_pause_is_a_breach(paused):
    assert failed_flow_checks([NEXT_OF_TENANT], Pause(*paused, 29, 31)) == ["starts during a pause"]


def test_a_pause_holds_neither_a_running_attempt_nor_another_tenant():
    assert (
        failed_flow_checks([NEXT_OF_TENANT], Pause("queue", "default", 31, 35), Pause("tenant", "acme", 29, 31)) == []
    )


def test_two_leases_under_one_key_are_a_breach_even_with_a_freeze():
    frozen = story(KEYED, 1, 10, 35, blows=[Blow(CHILD, 11, 34)])

    assert "keys with two runs at once" in failed_flow_checks([frozen, NEXT_OF_KEY])


def test_a_permit_or_a_hold_that_outlasts_its_run_is_a_breach(real_store):
    store, permit, findings = real_store, Permit("token", "catalogue"), Findings()
    store.limits.set("service", permit.service, Terms(1, None, {}, None), {})
    lease = stages.start(store, options=RunOptions(Flow(3, "acme", "chat")))
    store.permits.take(lease, Asking(permit, stages.LEASE, False, 0))
    store.cancel(lease.run_id, "receipt", {})

    findings.add_leftovers(flow_keys(store))

    left = " ".join(findings.breaches["keys of flow control left"])
    assert all(name in left for name in ("permits:catalogue", "tenant_running:acme", "key_line:acme", "winding_down"))
    store.permits.end_call(None, permit, {})
    store.end_attempt(lease)
    assert flow_keys(store) == []
