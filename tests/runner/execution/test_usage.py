import pytest

from runner import Retry, current_run, fan_out, step
from tests.rigs.by_hand import fail_first_attempt


@pytest.mark.parametrize("effect", ["read", "idempotent", "once"])
def test_usage_counts_once_however_often_its_step_replays(rig, effect):
    @step(effect=effect)
    def think(tokens):
        current_run().add_usage(model_calls=1, input_tokens=tokens)

    def agent():
        fan_out(think, [10, 20])
        fail_first_attempt()
        think(300)

    run = rig.run(agent)
    assert (run.attempt, run.usage) == (2, {"model_calls": 3, "input_tokens": 330})
    assert run.steps[-1].usage == {"model_calls": 1, "input_tokens": 300}


def test_usage_includes_the_tries_in_place_before_the_result(rig):
    failures = [ConnectionError()]

    @step(effect="read", retry=Retry(base=0.001))
    def think():
        current_run().add_usage(model_calls=1)
        if failures:
            raise failures.pop()

    assert rig.run(lambda: think()).usage == {"model_calls": 2}


def test_usage_is_refused_between_steps_and_in_fractions(rig):
    @step(effect="read")
    def think():
        current_run().add_usage(dollars=0.5)

    assert "only inside a step" in rig.run(lambda: current_run().add_usage(tokens=1)).failure.message
    assert "dollars is 0.5" in rig.run(lambda: think()).failure.message
