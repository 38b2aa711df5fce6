"""Partials and callable objects as agents and steps. Annotations here are postponed, so they must be looked up."""

from __future__ import annotations

import asyncio
from functools import partial

import pytest
from pydantic import BaseModel

from runner import App, Isolate, current_run, saga, step
from tests.rigs.by_hand import fail_first_attempt


class Order(BaseModel):
    cents: int


class Finder:
    def __call__(self, cents: int) -> Order:
        return Order(cents=cents)


class AsyncFinder:
    async def __call__(self, cents: int) -> Order:
        return Order(cents=cents)


class Doubler:
    def __call__(self, order: Order) -> int:
        return 2 * order.cents


def times(factor: int, order: Order) -> int:
    return factor * order.cents


@pytest.mark.parametrize("agent", [partial(times, 2), Doubler(), partial(Doubler())])
def test_an_agents_input_gets_its_type(rig, agent):
    assert rig.run(agent, {"order": {"cents": 4}}).result == 8


@pytest.mark.parametrize("fn", [Finder(), AsyncFinder(), partial(Finder()), partial(AsyncFinder())])
def test_a_steps_result_keeps_its_type_in_a_plain_agent(rig, fn):
    find = step(effect="read", name="find")(fn)
    assert rig.run(lambda: find(5).cents).result == 5


@pytest.mark.parametrize("fn", [AsyncFinder(), partial(AsyncFinder())])
def test_an_async_object_is_awaited_in_an_async_agent(rig, fn):
    find = step(effect="once", name="find")(fn)

    async def agent():
        return (await find(5)).cents

    assert rig.run(agent).result == 5


# The names of parameters of the functions through which Runner passes a call's arguments.
CLASHING = {"fn": 1, "mode": 2, "place": 3, "self": 4}


def test_a_step_takes_keyword_arguments_of_any_name(rig):
    echo = step(effect="once")(lambda **options: options)
    assert rig.run(lambda: echo(**CLASHING)).result == CLASHING


def test_an_async_step_takes_keyword_arguments_of_any_name(rig):
    @step(effect="once")
    async def echo(**options):
        return options

    async def agent():
        return await echo(**CLASHING)

    assert rig.run(agent).result == CLASHING


def test_an_undo_takes_keyword_arguments_of_any_name(rig):
    undone = []
    book = step(effect="once", undo=lambda _, **options: undone.append(options))(lambda **options: None)

    def agent():
        with saga():
            book(**CLASHING)
            raise ValueError

    assert (rig.run(agent).failure.type, undone) == ("ValueError", [CLASHING])


def test_an_isolated_function_and_its_fallback_take_keyword_arguments_of_any_name(rig):
    seen = []

    @Isolate("failed", fallback=lambda **options: options)
    def search(**options):
        raise ValueError

    def agent():
        seen.append(search(**CLASHING))
        fail_first_attempt()

    assert (rig.run(agent).status, seen) == ("completed", [CLASHING] * 2)


def test_usage_may_have_any_name(rig):
    count = step(effect="read")(lambda: current_run().add_usage(**CLASHING))
    assert rig.run(lambda: count()).usage == CLASHING


@pytest.mark.parametrize("fn", [partial(times, 2), Doubler(), AsyncFinder()])
def test_a_callable_with_no_name_is_refused_with_a_remedy(fn):
    nameless = f"A {type(fn).__name__} has no name"
    with pytest.raises(TypeError, match=f"{nameless}.* Give the step name="):
        step(effect="read")(fn)
    with pytest.raises(TypeError, match=f"{nameless}.* Give the agent name="):
        App().agent(fn)


@pytest.mark.parametrize("fn", [partial(abs), partial(asyncio.sleep)])
def test_isolate_on_a_callable_with_no_name_fails_in_a_run_with_a_remedy(rig, fn):
    isolated = Isolate("failed", fallback=None)(fn)

    assert "Put Isolate on a function that calls it" in rig.run(lambda: isolated(0)).failure.message
