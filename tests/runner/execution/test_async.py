import asyncio
import threading

import pytest

from runner import NotApplied, current_run, step
from tests.rigs.by_hand import fail_first_attempt


@pytest.fixture
def pay():
    @step(effect="once", name="pay")
    async def pay(cents):
        pay.payments.append(cents)
        return cents

    pay.payments = []
    return pay


def test_concurrent_writes_replay_in_any_order(rig, pay):
    async def agent():
        amounts = [1, 2, 3] if current_run().attempt == 1 else [4, 3, 2, 1]
        paid = await asyncio.gather(*map(pay, amounts))
        fail_first_attempt()
        return paid

    assert (rig.run(agent).result, sorted(pay.payments)) == ([4, 3, 2, 1], [1, 2, 3, 4])


def test_concurrent_calls_with_one_key_write_once(rig):
    calls = []

    @step(effect="once", key=lambda: "only")
    async def pay():
        calls.append(1)
        return "paid"

    async def agent():
        return await asyncio.gather(pay(), pay(), pay())

    assert (rig.run(agent).result, calls) == (["paid"] * 3, [1])


def test_runs_share_one_loop_and_redis_is_never_called_from_it(rig, pay, monkeypatch):
    loops, callers, call = set(), set(), rig.store.scripts.call
    monkeypatch.setattr(rig.store.scripts, "call", lambda *args: callers.add(threading.get_ident()) or call(*args))

    async def agent():
        loops.add(threading.get_ident())
        await pay(1)

    assert [rig.run(agent).status for _ in range(2)] == ["completed"] * 2
    assert len(loops) == 1
    assert not loops & callers


def test_write_that_the_agent_times_out_is_in_doubt(rig, pay):
    async def agent():
        @step(effect="once", name="hang")
        async def hang():
            limit.reschedule(0)
            await asyncio.Event().wait()

        try:
            async with asyncio.timeout(None) as limit:
                await hang()
        except TimeoutError:
            await pay(1)

    run = rig.run(agent)
    assert (run.reason, [one.name for one in run.in_doubt], pay.payments) == ("write_in_doubt", ["hang"], [])


@pytest.mark.parametrize("group", [True, False])
def test_write_in_flight_finishes_when_its_sibling_falls_into_doubt(rig, group):
    async def agent():
        started, failed = asyncio.Event(), asyncio.Event()

        @step(effect="once", name="slow")
        async def slow():
            started.set()
            await failed.wait()

        @step(effect="once", name="broken")
        async def broken():
            await started.wait()
            raise TimeoutError

        try:
            if not group:
                await asyncio.gather(slow(), broken())
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(slow())
                tasks.create_task(broken())
        finally:
            failed.set()

    assert {one.name: one.state for one in rig.run(agent).steps} == {"slow": "completed", "broken": "in_doubt"}


def test_errors_that_gather_swallowed_are_not_replayed(rig):
    @step(effect="read")
    async def fetch(n):
        fail_first_attempt()
        return n

    async def agent():
        return await asyncio.gather(*map(fetch, range(5)))

    run = rig.run(agent)
    assert (run.result, run.attempt) == ([0, 1, 2, 3, 4], 2)


def test_two_writes_in_doubt_are_both_probed_before_either_is_made_again(rig):
    story = []

    async def probe(n):
        story.append("probe")
        raise NotApplied

    async def agent():
        both_out = asyncio.Barrier(2)

        @step(effect="once", name="pay", reconcile=probe)
        async def pay(n):
            await both_out.wait()
            fail_first_attempt()
            story.append("pay")

        await asyncio.gather(pay(1), pay(2))

    assert (rig.run(agent).status, story) == ("completed", ["probe", "probe", "pay", "pay"])


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError()], ids=repr)
def test_agent_that_exits_kills_neither_the_thread_nor_the_loop(rig, pay, error):
    async def agent():
        raise error

    async def healthy():
        return await pay(1)

    assert rig.run(agent).failure.type == type(error).__name__
    assert rig.run(healthy).result == 1


def test_plain_agent_can_run_async_steps_on_its_own_loop(rig, pay):
    assert rig.run(lambda: asyncio.run(pay(7))).result == 7
