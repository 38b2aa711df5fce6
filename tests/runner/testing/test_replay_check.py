import asyncio
import itertools
import time
import uuid
from datetime import date, datetime

import pytest

from runner import Isolate, ask, current_run, fan_out, step
from runner.testing import Harness, ReplayChanged


@step(effect="read")
def model(prompt: str, temperature: int = 0) -> str:
    return "fine"


@pytest.mark.parametrize("varying", [time.time, date.today, lambda: f"{datetime.now():%A}", uuid.uuid4])
def test_clock_in_a_prompt_is_caught(app, harness, varying):
    with pytest.raises(ReplayChanged, match='arguments of model changed: prompt was "It is '):
        harness.run(app.agent(name="a")(lambda: model(f"It is {varying()}")))


def test_change_deep_in_a_long_prompt_is_caught(app, harness):
    counter = itertools.count(1)
    with pytest.raises(ReplayChanged, match="changed: prompt was"):
        harness.run(app.agent(name="a")(lambda: model(f"{'Be kind. ' * 500}See ticket {next(counter)}. {'Go. ' * 99}")))


def test_clock_in_an_async_fan_out_is_caught(app, harness):
    async def describe(item):
        return await asyncio.to_thread(model, f"{item} on {date.today()}")

    @app.agent
    async def agent():
        return await fan_out(describe, "ab", isolate=Isolate("skipped"))

    with pytest.raises(ReplayChanged, match="prompt was"):
        harness.run(agent)


@pytest.mark.parametrize(
    "agent",
    [lambda: [model(str(date.today())), ask("Go?")], lambda: ask(f"Go on {date.today()}?")],
    ids=["before the wait", "in the question"],
)
def test_clock_is_caught_as_soon_as_the_run_waits(app, harness, agent):
    with pytest.raises(ReplayChanged, match="changed"):
        harness.run(app.agent(name="a")(agent))


@pytest.mark.parametrize(
    "options", [{"effect": "once"}, {"effect": "idempotent"}, {"effect": "once", "key": lambda n: "the one"}]
)
def test_write_that_changes_is_caught_and_not_made_again(app, harness, paid, options):
    counter, write = itertools.count(1), step(**options)(lambda n: paid.append(n))
    with pytest.raises(ReplayChanged, match="n was 1 and is now 2"):
        harness.run(app.agent(name="a")(lambda: write(next(counter))))
    assert paid == [1]


def test_step_that_only_the_replay_calls_is_caught(app, harness):
    counter = itertools.count()
    with pytest.raises(ReplayChanged, match="call of model that it had not made before"):
        harness.run(app.agent(name="a")(lambda: next(counter) and model("hi")))


def test_journaled_values_and_a_clock_inside_a_step_pass_and_leave_no_trace(app, harness):
    @step(effect="read")
    def today() -> date:
        return date.today()

    run = harness.run(app.agent(name="a")(lambda: model(f"{current_run().now()} {current_run().uuid()} {today()}")))
    assert (run.result, len(run.steps)) == ("fine", 2)
    assert [event.kind for event in harness.client.events()] == ["run_enqueued", "run_started", "run_completed"]


def test_check_can_be_turned_off(app):
    assert Harness(app, check_replay=False).run(app.agent(name="a")(lambda: model(str(time.time())))).result == "fine"
