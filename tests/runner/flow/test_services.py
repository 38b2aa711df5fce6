"""A service's limit holds steps. A run that cannot go on soon waits in the service's line."""

import asyncio
import contextvars
from contextlib import suppress

import pytest

from persistence.errors import StoreUnavailable
from persistence.permits import Asking, Permit
from runner import Isolate, Retry, current_run, fan_out, step
from tests.persistence.stages import claim, on_queue
from tests.rigs.by_hand import LEASE


@pytest.fixture
def calls(rig):
    """The runs that have called the service, by the rig's agent."""
    made = []

    @step(effect="once", service="llm")
    def call():
        made.append(current_run().id)
        current_run().add_usage(tokens=60)

    rig.app.agent(name="agent")(lambda: call())
    return made


def test_a_held_step_waits_as_limit_and_spends_no_attempt(fleet, calls):
    rig = fleet.rig
    rig.client.set_limit("service", "llm", rate="2/h")
    runs = [rig.attempt(run_id) for run_id in fleet.enqueue(5)]
    assert [run.status for run in runs] == ["completed"] * 2 + ["waiting"] * 3
    assert [(wait.kind, wait.arguments) for wait in runs[2].waiting] == [("limit", {"service": "llm"})]
    assert (rig.client.limits()[0].parked, rig.store.queries.unfinished(["default"])) == (3, 3)

    rig.advance(3500)
    assert on_queue(rig.store) == []
    rig.advance(102)
    assert on_queue(rig.store) == [runs[2].id, runs[3].id]
    assert rig.attempt(fleet.enqueue()).status == "waiting"  # the room is kept for those that have waited
    assert [(run.status, run.attempt) for run in map(rig.attempt, on_queue(rig.store))] == [("completed", 1)] * 2
    assert calls == [run.id for run in runs[:4]]


def test_the_line_goes_by_priority_and_tenants_take_turns(fleet, calls):
    rig = fleet.rig
    rig.client.set_limit("service", "llm", rate="1/h")
    first, *flood = fleet.enqueue(6, tenant="acme")
    lone, urgent = fleet.enqueue(tenant="zed"), fleet.enqueue(priority=1)
    for run_id in first, *flood, lone, urgent:
        rig.attempt(run_id)
    for _ in range(7):
        rig.advance(3602)
        (woken,) = rig.client.list(status="queued")
        rig.attempt(woken.id)
    assert calls[:3] == [first, urgent, flood[0]]
    assert lone in calls[3:5]
    assert [run_id for run_id in calls if run_id in flood] == flood


def test_usage_holds_the_next_call_and_to_remove_the_limit_frees_it(fleet, calls):
    rig = fleet.rig
    rig.client.set_limit("service", "llm", usage={"tokens": "100/d"})
    runs = [rig.attempt(run_id) for run_id in fleet.enqueue(3)]
    assert [run.status for run in runs] == ["completed", "completed", "waiting"]
    rig.client.remove_limit("service", "llm")
    assert rig.attempt(runs[2].id).status == "completed"


def test_a_failed_try_counts_once(rig):
    rig.client.set_limit("service", "llm", usage={"tokens": "100/d"})
    tries = []

    @step(effect="read", service="llm", retry=Retry(attempts=9, base=0, on=[ValueError]))
    def call():
        tries.append(current_run().add_usage(tokens=30))
        raise ValueError

    assert (rig.run(lambda: call()).status, len(tries)) == ("waiting", 4)


def test_a_dead_workers_permit_lapses_and_a_live_ones_does_not(fleet, calls):
    rig = fleet.rig
    rig.client.set_limit("service", "llm", running=1)
    holder = claim(rig.store, fleet.enqueue())
    rig.store.permits.take(holder, Asking(Permit("permit", "llm"), LEASE, False, 0))
    rig.client.cancel(holder.run_id)
    run = rig.attempt(fleet.enqueue())
    for _ in range(2):
        rig.advance(LEASE - 100)
        rig.store.permits.renew(LEASE)
    assert rig.client.get(run.id).status == "waiting"
    rig.advance(LEASE + 1)
    assert rig.attempt(run.id).status == "completed"
    assert [key for key in fleet.leftovers() if not key.startswith(("limits", "woken", "reported"))] == []


def test_a_fan_out_keeps_to_the_number_running(rig):
    rig.client.set_limit("service", "llm", running=2)
    active, most = set(), []

    @step(effect="read", service="llm")
    async def call(item):
        active.add(item)
        most.append(len(active))
        await asyncio.sleep(0.002)
        active.remove(item)
        return item

    async def agent():
        return await fan_out(call, range(12), concurrency=6)

    run = rig.run(agent)
    while run.status == "waiting":
        rig.advance(2)
        run = rig.finish(run.id)
    assert (run.result, len(most)) == ([*range(12)], 12)
    assert max(most) <= 2


def test_a_call_that_is_cancelled_as_it_gets_its_permit_returns_it(rig, monkeypatch):
    rig.client.set_limit("service", "llm", running=1)
    take, tasks = rig.store.permits.take, []
    monkeypatch.setattr(rig.store.permits, "take", lambda *given: (asyncio.current_task().cancel(), take(*given))[1])

    @step(effect="read", service="llm")
    async def call():
        tasks.append("called")

    async def agent():
        with suppress(asyncio.CancelledError):
            await call()

    rig.run(agent)
    assert (tasks, rig.store.connection.client.scard(rig.store.keys.permits + "llm")) == ([], 0)


@pytest.mark.parametrize("limited", [False, True])
def test_while_the_store_is_away_only_a_service_with_no_limit_is_called(rig, monkeypatch, limited):
    made = []
    call = step(effect="read", service="llm")(lambda number: made.append(number))

    def away(*_):
        raise StoreUnavailable("away")

    def agent():
        call(1)
        monkeypatch.setattr(rig.store.circuits, "approach", away)
        monkeypatch.setattr(rig.store.permits, "take", away)
        call(2)

    if limited:
        rig.client.set_limit("service", "llm", running=5)
    contextvars.Context().run(rig.attempt, rig.enqueue(agent))
    assert made == ([1] if limited else [1, 2])


def test_a_process_whose_first_circuit_check_is_unanswered_still_heeds_the_limit(fleet, calls, monkeypatch):
    def away(*_):
        raise StoreUnavailable("away")

    fleet.rig.client.set_limit("service", "llm", rate="1/h")
    monkeypatch.setattr(fleet.rig.store.circuits, "approach", away)

    assert [fleet.rig.attempt(run_id).status for run_id in fleet.enqueue(2)] == ["completed", "waiting"]
    assert len(calls) == 1


def sit_out(rig, run):
    for _ in range(9):
        rig.advance(3602)
        if (run := rig.finish(run.id)).status != "waiting":
            break
    return run


@pytest.mark.parametrize("in_fan_out", [False, True])
def test_a_wait_between_tries_does_not_reset_their_count(rig, in_fan_out):
    rig.client.set_limit("service", "llm", rate="2/h")
    tries, options = [], {"retry": Retry(attempts=3, base=0, on=[ValueError]), "isolate": Isolate("gave_up")}

    @step(effect="read", service="llm", **({} if in_fan_out else options))
    def call(_):
        tries.append("failed")
        raise ValueError

    run = sit_out(rig, rig.run(lambda: fan_out(call, [0], **options) if in_fan_out else call(0)))
    assert (run.status, run.degraded, len(tries)) == ("completed", 1, 3)


def test_an_attempt_that_has_redone_a_read_waits_in_place(rig, monkeypatch):
    rig.client.set_limit("service", "llm", rate="1/h")
    call, clock = step(effect="read", service="llm")(lambda time: None), iter(range(99))
    run = rig.run(lambda: [call(next(clock)), call(next(clock))])

    async def pass_the_time(_, __, seconds):
        rig.store.scripts.clock_shift += seconds

    monkeypatch.setattr("runner.execution.mode.Mode.until", pass_the_time)
    rig.advance(3602)
    assert rig.attempt(run.id).status == "completed"


def test_no_room_is_kept_for_runs_that_a_pause_holds(fleet, calls):
    rig = fleet.rig
    rig.client.set_limit("service", "llm", rate="1/h")
    *_, last = [rig.attempt(run_id) for run_id in (*fleet.enqueue(5, tenant="acme", priority=1), fleet.enqueue())]
    rig.client.pause(tenant="acme")
    rig.advance(3602)
    assert rig.attempt(last.id).status == "completed"


def test_a_woken_run_goes_before_a_backlog_that_would_only_join_the_line(fleet, calls):
    rig = fleet.rig
    rig.client.set_limit("service", "llm", rate="1/h")
    first, second, *_ = fleet.enqueue(9)
    rig.attempt(first), rig.attempt(second)
    rig.advance(3602)
    assert fleet.claim(1) == [second]


def test_a_permit_that_an_outage_kept_is_returned_before_it_lapses(fleet, calls, monkeypatch):
    rig, call = fleet.rig, fleet.rig.store.scripts.call
    rig.client.set_limit("service", "llm", running=1)

    def fail_to_end(name, **arguments):
        if name == "end_call":
            raise StoreUnavailable("gone")
        return call(name, **arguments)

    with monkeypatch.context() as outage:
        outage.setattr(rig.store.scripts, "call", fail_to_end)
        assert rig.attempt(fleet.enqueue()).status == "completed"
    assert (held := rig.attempt(fleet.enqueue())).status == "waiting"
    rig.store.permits.return_late()
    rig.advance(0)
    assert rig.attempt(held.id).status == "completed"
