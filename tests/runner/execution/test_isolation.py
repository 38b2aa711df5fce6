import pytest
from pydantic import BaseModel

from runner import Isolate, NotApplied, Retry, branches, current_run, fan_out, step
from tests.rigs.by_hand import fail_first_attempt


class Summary(BaseModel):
    text: str


def fails_once(item="x") -> Summary:
    fails_once.calls += 1
    if current_run().attempt == 1:
        raise ValueError("bad")
    return Summary(text="real")


SITES = {
    "step": lambda policy: step(effect="read", isolate=policy)(fails_once)("x"),
    "instance": lambda policy: fan_out(fails_once, ["x"], isolate=policy)[0],
    "branch": lambda policy: branches({"b": fails_once}, isolate=policy)["b"],
    "parent": lambda policy: policy(fails_once)("x"),
}


@pytest.fixture(params=SITES)
def site(request):
    fails_once.calls = 0
    return SITES[request.param]


@pytest.mark.parametrize("fallback", [Summary(text="sorry"), None])
def test_fallback_is_journaled_with_one_event_and_stands_on_replay(rig, site, fallback):
    seen = []

    def agent():
        seen.append(site(Isolate("degraded", fallback=fallback)))
        fail_first_attempt()

    run = rig.run(agent)
    assert (seen, fails_once.calls, run.degraded) == ([fallback] * 2, 1, 1)
    events = rig.events(run, "failure_isolated")
    assert [(event.event_name, event.outcome) for event in events] == [
        ("degraded", "degraded"),
        ("run_failed", "requeued"),
    ]


def test_callable_fallback_gets_the_arguments_of_the_call(rig, site):
    run = rig.run(lambda: site(Isolate("degraded", fallback=lambda item="x": Summary(text=f"no {item}"))))
    assert run.result == {"text": "no x"}


@pytest.mark.parametrize("choice", [{"catch": {"timeout", "node_exception"}}, {"when": lambda error: False}])
def test_failure_that_does_not_match_propagates(rig, site, choice):
    run = rig.run(lambda: site(Isolate("degraded", **choice)))
    assert (run.reason, run.failure.type, run.degraded) == ("not_retryable", "ValueError", 0)


def test_each_site_sees_its_own_carriers(rig):
    seen = []

    def looking(error):
        seen.append(getattr(error, "category", None))

    policy = Isolate("never", when=looking)
    broken = step(effect="read", isolate=policy)(lambda: 1 / 0)
    rig.run(policy(lambda: branches({"b": lambda: fan_out(lambda _: broken(), [1], isolate=policy)}, isolate=policy)))
    assert seen == [None, "node_exception", "node_exception", "parallel_branches_branch_failed"]


def test_retry_is_inside_isolation(rig):
    tries = []

    @step(effect="once", retry=Retry(attempts=3, base=0), isolate=Isolate("unpaid", fallback="later"))
    def pay():
        tries.append(1)
        raise NotApplied from ConnectionRefusedError()

    run = rig.run(lambda: pay())
    assert (run.result, len(tries), [one.state for one in run.steps]) == ("later", 3, ["fallback"])


def test_parents_fallback_stands_for_the_writes_in_its_scope(rig):
    payments = []
    pay = step(effect="once", name="pay")(lambda cents: payments.append(cents))

    @Isolate("checkout_failed")
    def checkout():
        pay(1)
        raise ValueError

    def agent():
        checkout()
        pay(1)
        fail_first_attempt()
        pay(2)

    assert (rig.run(agent).status, payments) == ("completed", [1, 1, 2])


def test_isolated_function_with_changed_arguments_repeats_no_write(rig):
    payments = []
    checkout = Isolate("failed")(lambda _: step(effect="once")(lambda: payments.append(1))())
    run = rig.run(lambda: [checkout(current_run().attempt), fail_first_attempt()])
    assert (run.reason, payments) == ("replay_diverged", [1])


def test_async_parent_is_isolated(rig):
    @Isolate("failed", fallback="none")
    async def parent():
        return await fan_out(lambda n: 1 / n, [1, 0])

    async def agent():
        return await parent()

    run = rig.run(agent)
    assert (run.result, rig.events(run, "failure_isolated")[0].fan_out_index) == ("none", 1)


def test_isolate_refuses_classes_as_categories():
    with pytest.raises(TypeError, match="use when="):
        Isolate("x", catch=[ValueError])
