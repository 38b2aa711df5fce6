import contextlib

import pytest

from runner import current_run, step
from tests.rigs.by_hand import fail_first_attempt


@pytest.fixture
def pay():
    @step(effect="once", name="pay")
    def pay(order, cents):
        pay.payments.append(cents)

    pay.payments = []
    return pay


def test_write_with_a_changed_argument_is_refused_naming_it(rig, pay):
    def agent():
        with contextlib.suppress(BaseException):
            pay("A", current_run().attempt * 100)
        fail_first_attempt()

    run = rig.run(agent)
    assert (run.reason, pay.payments) == ("replay_diverged", [100])
    assert run.failure.message == "Step pay already went ahead with other arguments: cents was 100 and is now 200."


@pytest.mark.parametrize("effect", ["idempotent", "once"])
def test_renamed_write_is_refused_until_an_operator_accepts(rig, pay, effect):
    run = rig.run(lambda: [pay("A", 1), 1 / 0])
    rig.deploy(lambda: step(effect=effect, name="transfer")(lambda: "sent")())
    run = rig.redrive(run)
    assert run.reason == "replay_diverged"
    assert "transfer" in run.failure.message
    assert "pay" in run.failure.message
    assert rig.redrive(run, accept_divergence=True).result == "sent"


def test_accepted_divergence_does_not_cover_later_writes(rig, pay):
    run = rig.run(lambda: [pay("A", current_run().attempt), 1 / 0])
    run = rig.redrive(run, accept_divergence=True)
    assert (rig.redrive(run).reason, pay.payments) == ("replay_diverged", [1, 2])


def test_new_write_after_the_old_ones_goes_ahead(rig, pay):
    run = rig.run(lambda: [pay("A", 1), 1 / 0])
    rig.deploy(lambda: [current_run().uuid(), pay("A", 1), pay("B", 2)])
    assert (rig.redrive(run).status, pay.payments) == ("completed", [1, 2])


def test_read_with_a_changed_argument_runs_again_and_is_reported_once(rig):
    @step(effect="read", name="model")
    def model(prompt, temperature=0):
        return prompt

    def agent():
        answer = model(f"it is {min(current_run().attempt, 2)} o'clock")
        if current_run().attempt < 3:
            raise ConnectionError
        model("one more")
        return answer

    run = rig.run(agent)
    assert run.result == "it is 2 o'clock"
    assert [(event.step, event.arguments) for event in rig.events(run, "step_changed")] == [("model", ["prompt"])]
