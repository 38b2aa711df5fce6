import contextlib
import inspect

import pytest
from pydantic import BaseModel

from runner import App, PolicyDenied, Retry, current_run, step


class ProviderDown(Exception):
    category = "provider_unavailable"


class Carrier(Exception):
    category = "node_exception"


def wrapped(error, depth):
    for level in range(depth):
        carrier = ExceptionGroup("group", [error]) if level % 3 == 1 else Carrier("wrapper")
        carrier.__cause__ = error
        error = carrier
    return error


@pytest.mark.parametrize("depth", [0, 1, 5, 3000])
def test_error_is_retried_reported_and_dead_lettered_by_its_cause(rig, depth):
    def agent():
        raise wrapped(ProviderDown("provider down"), depth)

    run = rig.run(agent, retry=Retry(attempts=3))
    assert (run.reason, run.attempt) == ("retries_exhausted", 3)
    events = rig.events(run, "failure_isolated")
    assert [(event.event_name, event.outcome, event.attempt) for event in events] == [
        ("run_failed", "requeued", 1),
        ("run_failed", "requeued", 2),
        ("run_failed", "dead", 3),
    ]
    for failure in [run.failure, *(event.caught_exception for event in events)]:
        assert (failure.category, failure.message, failure.type) == (
            "provider_unavailable",
            "provider down",
            "ProviderDown",
        )


def test_redrive_grants_a_fresh_budget_and_attempt_only_grows(rig):
    def agent():
        raise ProviderDown

    assert rig.redrive(rig.run(agent, retry=Retry(attempts=2))).attempt == 4


def test_backoff_is_not_cut_short_by_a_duplicate_message(rig):
    def agent():
        error = ProviderDown()
        error.retry_after = 500
        raise error

    run = rig.attempt(rig.enqueue(agent))
    assert rig.attempt(run.id).attempt == 1


def test_dead_letter_has_the_agents_traceback_without_secrets(rig):
    def agent():
        raise ValueError("POST https://ana:" + "hunter2@shop.example failed")

    run = rig.run(agent)
    assert "in agent" in run.traceback
    assert "/executor.py" not in run.traceback
    assert "ana:***@shop.example" in run.failure.message
    assert "ana:hunter2" not in str(run.to_dict()) + str(rig.events(run))


def test_guardrail_dead_letters_as_policy_denied(rig):
    def agent():
        raise PolicyDenied("too much")

    assert rig.run(agent, retry=Retry(on=Exception)).reason == "policy_denied"


def test_step_that_raises_stop_iteration_is_named_for_it(rig):
    assert rig.run(lambda: step(effect="read")(lambda: next(iter([])))()).failure.type == "StopIteration"


def test_unknown_agent_is_retried_for_a_rolling_deploy(rig):
    run = rig.attempt(rig.client.enqueue("new"))
    assert (run.status, run.failure.category) == ("queued", "unknown_agent")
    rig.app.agent(name="new")(lambda: "here now")
    assert rig.finish(run.id).result == "here now"


class Ticket(BaseModel):
    order: str


def test_input_arrives_as_the_types_of_the_signature(rig):
    def agent(ticket: Ticket, json: int, limit: int = 3):
        return [ticket.order, json, limit]

    assert rig.run(agent, {"ticket": {"order": "A"}, "json": "2"}).result == ["A", 2, 3]


@pytest.mark.parametrize(
    ("input", "complaint"),
    [({}, "cents: Field required"), ({"cents": "x"}, "cents: Input should be"), ({"cents": 1, "tip": 1}, "tip: Extra")],
)
def test_input_that_does_not_fit_is_dead_lettered(rig, input, complaint):
    def agent(cents: int): ...

    run = rig.run(agent, input)
    assert (run.reason, run.failure.category) == ("not_retryable", "invalid_input")
    assert complaint in run.failure.message


@pytest.mark.parametrize("effect", ["read", "idempotent", "once"])
def test_cancel_is_final_and_no_further_step_starts(rig, effect):
    calls = []

    def agent():
        with contextlib.suppress(BaseException):
            step(effect=effect, name="first")(lambda: rig.client.cancel(current_run().id))()
        step(effect="read", name="second")(lambda: calls.append(1))()

    run = rig.run(agent)
    assert (run.status, run.reason, calls, rig.client.dead_letters()) == ("cancelled", None, [], [])


def test_cancelled_run_with_a_write_in_doubt_is_a_dead_letter_until_resolved(rig):
    @step(effect="once")
    def pay():
        rig.client.cancel(current_run().id)
        raise TimeoutError

    run = rig.run(lambda: pay())
    assert [(letter.status, letter.reason) for letter in rig.client.dead_letters()] == [("cancelled", "write_in_doubt")]
    rig.client.resolve(run.id, not_applied=True)
    assert (rig.client.get(run.id).status, rig.client.dead_letters()) == ("cancelled", [])


def test_drain_hands_the_run_back_at_its_next_step_and_spends_no_attempt(rig):
    calls = []

    def agent():
        step(effect="once", name="first")(lambda: calls.append(1) or rig.executor.drain())()
        step(effect="once", name="second")(lambda: calls.append(2))()

    run = rig.attempt(rig.enqueue(agent, retry=Retry(attempts=1)))
    assert (run.status, calls) == ("queued", [1])
    rig.executor._draining = False
    run = rig.attempt(run.id)
    assert (run.status, run.attempt, calls) == ("completed", 1, [1, 2])


def test_damaged_journal_dead_letters_the_run(rig, server):
    run_id = rig.enqueue(lambda: None)
    server.client.hset(rig.store.keys.journal + run_id, "field", "garbage")
    run = rig.finish(run_id)
    assert (run.status, run.failure.category, run.steps[0].state) == ("dead", "corrupt_record", "unreadable")


def test_decorators_keep_signatures():
    async def tool(order: str, cents: int = 0) -> str:
        """Refund."""

    decorated = step(effect="once")(tool)
    assert (inspect.signature(decorated), decorated.__doc__) == (inspect.signature(tool), "Refund.")
    assert inspect.iscoroutinefunction(decorated)
    assert App().agent(tool) is tool


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"effect": "write"}, "effect is 'read'"),
        ({"effect": "read", "reconcile": print}, "only a 'once' step"),
        ({"effect": "read", "ignore": ["clinet"]}, "no parameter clinet"),
        ({"effect": "once", "key": "order"}, "key= is a function"),
        ({"effect": "read", "retry": 3}, "takes a Retry"),
        ({"effect": "read", "isolate": True}, "takes an Isolate"),
        ({"effect": "once", "reconcile": True}, "reconcile= is a function"),
    ],
)
def test_step_that_cannot_work_is_refused_where_it_is_defined(options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        step(**options)(lambda client: None)
