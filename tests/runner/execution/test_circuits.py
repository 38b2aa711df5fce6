import asyncio
import contextvars
import itertools
from contextlib import suppress

import pytest

from runner import Isolate, NotApplied, Retry, RunnerError, branches, fan_out, step
from tests.rigs.servers import eventually

HOUR = 3600


class Throttled(Exception):
    category = "provider_rate_limit"
    retry_after = 30


class Shop:
    """A service that is down until the test says otherwise."""

    def __init__(self, rig, error=ConnectionError, effect="read", **options):
        self.rig, self.error, self.calls = rig, error, 0

        @step(effect=effect, service="shop", **options)
        def look_up(item=0) -> str:
            self.calls += 1
            if self.error:
                raise self.error()
            return "found"

        self.look_up = look_up
        rig.app.agent(name="agent", retry=Retry(base=HOUR * 100, cap=HOUR * 10**4))(lambda: look_up())

    def call(self):
        """In a context of its own, so that a step can stand for a call that is in flight meanwhile."""
        return contextvars.Context().run(self.rig.attempt, self.rig.client.enqueue("agent"))

    def open(self):
        while not self.circuit:
            if (run := self.call()).status == "waiting":
                self.rig.client.cancel(run.id)
        self.calls = 0
        return self

    @property
    def circuit(self):
        return next(iter(self.rig.client.status().circuits), None)

    def woken(self, runs):
        return [run.id for run in runs if self.rig.client.get(run.id).status == "queued"]


def test_five_transient_failures_in_a_row_open_the_circuit(rig):
    shop = Shop(rig)
    runs = [shop.call() for _ in range(6)]
    assert ([run.status for run in runs], shop.calls) == (["queued"] * 5 + ["waiting"], 5)
    assert (shop.circuit.state, shop.circuit.parked, shop.circuit.cause.category) == ("open", 1, "connection")
    assert [(wait.kind, wait.arguments) for wait in runs[-1].waiting] == [("circuit", {"service": "shop"})]
    assert [event.service for event in rig.events(runs[4], "circuit_opened")] == ["shop"]


@pytest.mark.parametrize("answer", [None, ValueError])
def test_any_answer_of_the_service_starts_the_count_again(rig, answer):
    shop = Shop(rig)
    for shop.error in [ConnectionError] * 4 + [answer] + [ConnectionError] * 4:
        shop.call()
    assert shop.circuit is None


def test_failures_far_apart_do_not_add_up(rig):
    shop = Shop(rig)
    for _ in range(6):
        shop.call()
        rig.advance(601)
    assert shop.circuit is None


def test_a_retry_after_opens_it_at_once_and_for_that_long(rig):
    shop = Shop(rig, Throttled)
    shop.call()
    parked = [shop.call()]
    rig.advance(25)
    assert (shop.calls, shop.woken(parked)) == (1, [])
    rig.advance(6)
    assert shop.woken(parked) == [parked[0].id]


def test_a_parked_run_spends_no_attempt_and_takes_no_fallback_even_as_the_probe(rig):
    shop = Shop(rig, isolate=Isolate("lost", fallback="nothing"), retry=Retry(attempts=2, base=0)).open()
    run = shop.call()
    for _ in range(30):
        rig.advance(61)
        assert rig.attempt(run.id).status == "waiting"
    shop.error = None
    rig.advance(61)
    run = rig.attempt(run.id)
    assert (run.result, run.attempt, run.degraded, shop.calls) == ("found", 1, 0, 31)


def test_one_run_probes_while_the_others_stay_parked(rig):
    shop = Shop(rig).open()
    rig.advance(2)

    @step(effect="read", service="shop")
    def slow_probe() -> str:
        rig.advance(10)
        return shop.call().status

    assert rig.run(slow_probe, name="prober").result == "waiting"
    assert shop.calls == 0


def test_a_probe_whose_lease_ended_holds_nobody_up(rig):
    shop = Shop(rig).open()
    rig.advance(2)

    @step(effect="read", service="shop")
    def cancelled_probe() -> None:
        rig.client.cancel(prober)
        shop.error = None
        seen.append(shop.call().status)

    seen, prober = [], rig.enqueue(cancelled_probe, name="prober")
    rig.attempt(prober)
    assert seen == ["completed"]


def test_parked_runs_return_in_waves_and_the_circuit_leaves_no_key(rig, server, namespace):
    shop = Shop(rig).open()
    parked = [shop.call() for _ in range(21)]
    shop.error = None
    rig.advance(2)
    (probe,) = shop.woken(parked)
    assert rig.attempt(probe).status == "completed"

    returned = []
    while shop.circuit:
        assert shop.circuit.state == "recovering"
        rig.advance(1)
        returned.append(len(shop.woken(parked)))
    assert returned == [2, 6, 14, 20]
    assert server.client.keys(f"{{{namespace}}}:circuit*") + server.client.keys(f"{{{namespace}}}:parked*") == []


def test_a_cancelled_run_is_no_longer_parked(rig):
    shop = Shop(rig).open()
    rig.client.cancel(shop.call().id)
    assert shop.circuit.parked == 0


def test_a_burst_waits_for_parked_runs(rig):
    shop = Shop(rig).open()
    before = rig.store.queries.unfinished(["default"])
    shop.call()
    assert rig.store.queries.unfinished(["default"]) == before + 1


def test_a_fan_out_parks_once_and_is_requeued_if_its_own_probe_succeeds(rig):
    shop = Shop(rig).open()
    run = rig.attempt(rig.enqueue(lambda: fan_out(shop.look_up, range(20), concurrency=4), name="batch"))
    assert (len(run.waiting), shop.calls) == (1, 0)
    shop.error = None
    rig.advance(2)
    assert (rig.finish(run.id).result, shop.calls) == (["found"] * 20, 20)


def test_a_write_is_parked_before_its_fence_and_a_failed_probe_stays_in_doubt(rig):
    shop = Shop(rig, effect="once").open()
    run = shop.call()
    assert (run.status, run.steps) == ("waiting", [])
    rig.advance(2)
    assert rig.attempt(run.id).reason == "write_in_doubt"


def test_a_probing_write_that_did_not_apply_is_parked_again(rig):
    def not_applied():
        raise NotApplied from ConnectionError()

    shop = Shop(rig, not_applied, effect="once").open()
    run = shop.call()
    rig.advance(2)
    assert (rig.attempt(run.id).status, shop.calls) == ("waiting", 1)


def test_after_six_hours_a_failed_probe_costs_its_run_an_attempt(rig):
    shop = Shop(rig).open()
    run = shop.call()
    rig.advance(6 * HOUR + 1)
    assert rig.attempt(run.id).failure.category == "connection"


def test_an_open_circuit_that_nobody_approaches_is_forgotten(rig):
    shop = Shop(rig).open()
    rig.advance(700)
    assert shop.circuit is None


def test_a_success_starts_the_count_again_even_if_its_call_began_before_the_failures(rig):
    shop = Shop(rig)

    @step(effect="read", service="shop")
    def slow_call() -> None:
        for _ in range(4):
            shop.call()

    rig.run(slow_call, name="slow")
    shop.call()
    assert shop.circuit is None


def test_the_count_of_a_closed_circuit_expires_and_an_open_circuit_does_not(rig, server, namespace):
    shop, key = Shop(rig), f"{{{namespace}}}:circuit:shop"
    shop.call()
    assert server.client.ttl(key) > 0
    shop.open()
    assert server.client.ttl(key) == -1


def test_async_steps_park_their_run_and_one_of_them_probes(rig):
    shop = Shop(rig).open()

    @step(effect="read", service="shop")
    async def look_up(item) -> str:
        return shop.look_up(item)

    async def agent():
        return await asyncio.gather(*map(look_up, range(10)), return_exceptions=True)

    run = rig.attempt(rig.enqueue(agent, name="gathers"))
    assert (run.status, shop.calls) == ("waiting", 0)
    rig.advance(HOUR)  # so that the next probe is a minute off
    assert (rig.attempt(run.id).status, shop.calls) == ("waiting", 1)
    shop.error = None
    rig.advance(61)
    run = rig.finish(run.id)
    assert (run.result, run.attempt, shop.calls) == (["found"] * 10, 1, 11)


def test_an_approval_beside_a_parked_step_can_be_given_and_the_circuit_cannot(rig):
    shop, paid = Shop(rig).open(), []
    pay = step(effect="once", approval=True)(lambda: paid.append(1))
    run = rig.attempt(rig.enqueue(lambda: branches({"pay": pay, "look": shop.look_up}), name="both"))
    waits = {wait.kind: wait.id for wait in run.waiting}
    assert [request.id for request in rig.client.inbox()] == [waits["approval"]]
    with pytest.raises(RunnerError):
        rig.client.approve(run.id, waits["circuit"])

    rig.client.approve(run.id, waits["approval"])
    assert (rig.attempt(run.id).status, shop.circuit.parked, paid) == ("waiting", 1, [1])
    shop.error = None
    rig.advance(2)
    assert (rig.attempt(run.id).status, paid) == ("completed", [1])


def test_a_run_parked_for_two_services_waits_for_the_slower(rig):
    shop = Shop(rig).open()

    @step(effect="read", service="model")
    def think() -> None:
        if next(thoughts) == 0:
            raise Throttled

    thoughts = itertools.count()
    rig.attempt(rig.enqueue(think, name="throttled"))
    run = rig.attempt(rig.enqueue(lambda: branches({"think": think, "look": shop.look_up}), name="both"))
    shop.error = None
    rig.advance(2)
    assert [wait.arguments["service"] for wait in rig.attempt(run.id).waiting] == ["model"]
    rig.advance(30)
    assert (rig.attempt(run.id).status, shop.calls) == ("completed", 1)


def test_another_run_is_woken_if_the_one_that_was_to_probe_is_cancelled(rig):
    shop = Shop(rig).open()
    first, second = parked = [shop.call(), shop.call()]
    rig.advance(2)
    assert shop.woken(parked) == [first.id]
    rig.client.cancel(first.id)
    rig.advance(3)
    assert shop.woken(parked) == [second.id]


def test_a_probe_that_hangs_is_joined_by_another(rig):
    shop = Shop(rig).open()
    rig.advance(2)

    @step(effect="read", service="shop")
    def hanging_probe() -> str:
        shop.error = None
        rig.advance(121)
        return shop.call().status

    assert rig.run(hanging_probe, name="prober").result == "completed"


def test_a_probe_that_the_agent_cancels_gives_way_to_the_next_call(rig):
    shop = Shop(rig).open()
    rig.advance(2)

    @step(effect="read", service="shop")
    async def hang() -> None:
        limit.reschedule(0)
        await asyncio.Event().wait()

    @step(effect="read")
    async def another_run() -> str:
        shop.error = None
        return await asyncio.to_thread(lambda: eventually(lambda: shop.call().status == "completed") and "passed")

    async def agent():
        nonlocal limit
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                await hang()
        return await another_run()

    limit = None
    assert rig.run(agent, name="impatient").result == "passed"
