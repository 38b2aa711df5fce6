import asyncio
import subprocess
import sys
from dataclasses import dataclass
from datetime import timedelta

import pytest

from runner import (
    ApprovalExpired,
    InvalidInput,
    Isolate,
    NotApplied,
    Retry,
    ask,
    branches,
    current_run,
    fan_out,
    sleep,
    step,
)


@step(effect="read")
def model(prompt: str) -> str:
    raise AssertionError("a test called the real model")


@step(effect="read")
async def async_model(prompt: str) -> str:
    raise AssertionError("a test called the real model")


def test_agent_is_given_as_its_function_or_by_name(app, harness):
    @app.agent(name="twice")
    def double(n: int) -> int:
        return n * 2

    assert [harness.run(agent, {"n": 2}).result for agent in (double, "twice")] == [4, 4]
    with pytest.raises(ValueError, match=r"no agent 'double'\. It has: twice"):
        harness.run("double")


def test_approval_and_denial_are_given_and_recorded(app, harness, pay, paid):
    agent = app.agent(name="a")(lambda: pay(500))
    first, second = harness.run(agent), harness.run(agent)
    assert (first.status, first.waiting[0].arguments, paid) == ("waiting", {"cents": 500}, [])

    assert harness.approve(first).result == "paid 500"
    denied = harness.deny(second, by="ana", note="too much")
    assert (denied.reason, denied.failure.message, paid) == ("policy_denied", "ana denied step pay: too much", [500])
    with pytest.raises(ValueError, match=r"no open approval\. It is dead of ApprovalDenied: ana"):
        harness.approve(denied)


def test_answer_is_checked_and_arrives_typed(app, harness):
    @dataclass
    class Offer:
        cents: int

    run = harness.run(app.agent(name="a")(lambda: ask("How much?", Offer).cents))
    with pytest.raises(InvalidInput, match="at cents"):
        harness.answer(run, {"cents": "lots"})
    assert harness.answer(run, {"cents": 5}).result == 5


def test_one_of_several_requests_is_chosen_by_id(app, harness, pay, paid):
    run = harness.run(app.agent(name="a")(lambda: fan_out(pay, [200, 5, 300])))
    with pytest.raises(ValueError, match="2 open approvals"):
        harness.approve(run)
    ids = {request.arguments["cents"]: request.id for request in run.waiting}
    assert harness.approve(run, ids[300]).status == "waiting"
    assert harness.approve(run).result == ["paid 200", "paid 5", "paid 300"]
    assert paid == [5, 300, 200]


def test_advance_passes_through_each_sleep_on_the_way(app, harness):
    @app.agent
    def daily() -> list[timedelta]:
        start, woke = current_run().now(), []
        for _ in range(3):
            sleep("1d")
            woke.append(current_run().now() - start)
        return woke

    run = harness.advance(harness.run(daily), "71h")
    assert run.status == "waiting"
    assert [elapsed[:3] for elapsed in harness.advance(run, "1h").result] == ["P1D", "P2D", "P3D"]


def test_advance_expires_an_approval(app, harness, pay, paid):
    @app.agent
    def agent():
        try:
            return pay(500)
        except ApprovalExpired:
            return "expired"

    run = harness.advance(harness.run(agent), "23h")
    assert run.status == "waiting"
    assert (harness.advance(run, "1h").result, paid) == ("expired", [])


@pytest.mark.parametrize("stub", ["HI", str.upper])
def test_stub_is_a_value_or_a_function(app, harness, stub):
    harness.stub(model, stub)
    assert harness.run(app.agent(name="a")(lambda: model("hi"))).result == "HI"


@pytest.mark.parametrize("error", [ConnectionError("down"), ConnectionError])
def test_stubbed_error_goes_through_retries_whose_backoffs_take_no_time(app, harness, error):
    tries = []

    @step(effect="read", retry=Retry(attempts=2, base=3600, cap=3600))
    def look_up():
        tries.append(current_run().attempt)
        return model("hi")

    harness.stub(look_up, error)
    run = harness.run(app.agent(name="a", retry=Retry(attempts=3, base=3600, cap=3600))(lambda: look_up()))
    assert (run.reason, run.attempt, run.failure.type, tries) == ("retries_exhausted", 3, "ConnectionError", [])


def test_stubbed_write_still_needs_its_approval(app, harness, pay, paid):
    harness.stub("pay", "pretended")
    run = harness.run(app.agent(name="a")(lambda: pay(500)))
    assert (run.status, harness.approve(run).result, paid) == ("waiting", "pretended", [])


def test_what_is_no_step_cannot_be_stubbed(harness):
    with pytest.raises(TypeError, match="is not a step"):
        harness.stub(print, None)


def test_crash_at_a_read_repeats_that_read_alone(app, harness, pay, paid):
    prompts = []
    harness.stub(model, lambda prompt: prompts.append(prompt) or "thanks")
    harness.crash_at(model)
    run = harness.run(app.agent(name="a")(lambda: model(pay(5))))
    assert (run.result, run.attempt, paid, prompts) == ("thanks", 2, [5], ["paid 5"] * 2)


@pytest.mark.parametrize(("after", "payments"), [(True, [5]), (False, [])])
def test_crash_at_a_write_leaves_it_in_doubt_until_it_is_resolved(app, harness, pay, paid, after, payments):
    harness.crash_at(pay, after=after)
    run = harness.run(app.agent(name="a")(lambda: pay(5)))
    assert (run.reason, run.failure.category, paid) == ("write_in_doubt", "worker_lost", payments)

    harness.client.resolve(run.id, **({"applied": "paid 5"} if after else {"not_applied": True}))
    assert (harness.resume(run).result, paid) == ("paid 5", [5])


@pytest.mark.parametrize("after", [True, False])
def test_crash_at_an_async_write_is_settled_by_its_probe(app, harness, paid, after):
    async def find() -> str:
        if not paid:
            raise NotApplied
        return "found"

    @step(effect="once", reconcile=find, reconcile_after="1h")
    async def pay() -> str:
        paid.append(5)
        return "paid"

    @app.agent
    async def agent():
        return await pay()

    harness.crash_at(pay, after=after)
    assert (harness.run(agent).result, paid) == ("found" if after else "paid", [5])


def test_crash_in_a_fan_out_repeats_only_the_unfinished_instance(app, harness, pay, paid):
    harness.stub(model, str.upper)
    harness.crash_at(model)

    def settle(cents):
        return model(pay(cents))

    run = harness.run(app.agent(name="a")(lambda: fan_out(settle, [1, 2, 3], concurrency=1)))
    assert (run.result, run.attempt, paid) == (["PAID 1", "PAID 2", "PAID 3"], 2, [1, 2, 3])


def test_crash_that_never_came_fails_the_test(app, harness):
    harness.crash_at("modle")
    with pytest.raises(AssertionError, match="crash at modle, but it completed"):
        harness.run(app.agent(name="a")(lambda: 1))


async def shout(prompt):
    return prompt.upper()


@pytest.mark.parametrize("stub", [shout, str.upper])
def test_async_agent_fans_out_asks_and_sleeps(app, harness, stub):
    @app.agent
    async def agent():
        await sleep("1h")
        return await branches({"said": lambda: fan_out(async_model, "ab"), "asked": lambda: ask("Go?", bool)})

    harness.stub(async_model, stub)
    run = harness.answer(harness.advance(harness.run(agent), "1h"), True)
    assert run.result == {"said": ["A", "B"], "asked": True}


def test_plain_agent_stays_plain_in_an_async_test(app, harness):
    async def test():
        return harness.run(app.agent(name="a")(lambda: fan_out(abs, [-1, -2])))

    assert asyncio.run(test()).result == [1, 2]


def test_observers_hear_of_each_isolated_failure_once(app, harness):
    heard = []
    app.on("failure_isolated")(heard.append)
    isolate = Isolate("skipped", fallback=0)
    run = harness.run(app.agent(name="a")(lambda: fan_out(lambda n: 6 // n, [2, 0], isolate=isolate)))
    assert (run.result, run.degraded, [event.fan_out_index for event in heard]) == ([3, 0], 1, [1])


def test_ctrl_c_stops_the_test_and_not_only_the_run(app, harness):
    harness.stub(model, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        harness.run(app.agent(name="a")(lambda: model("hi")))


@pytest.mark.parametrize("missing", ["fakeredis", "lupa"])
def test_missing_extra_is_named(missing):
    code = f"import sys; sys.modules[{missing!r}] = None; import runner.testing"
    last_line = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert last_line == f"ImportError: runner.testing needs {missing}. Install Runner with its [testing] extra."
