import asyncio
import inspect
import subprocess
import sys
import threading
import typing
from collections.abc import Iterator
from contextlib import aclosing

import pytest

from persistence.redis.embedded import EmbeddedServer
from runner import AsyncClient, Client, RunFailed, RunNotFound, Settings, StoreUnavailable
from tests.rigs.servers import eventually
from tests.rigs.speaker import Speaker, watched

METHODS = [name for name in dir(Client) if not name.startswith("_")]


async def listed(items):
    return [item async for item in items]


async def until(condition):
    await asyncio.to_thread(eventually, condition)


async def turns():
    for _ in range(100):
        await asyncio.sleep(0)


@pytest.fixture
def client(own_server):
    client = AsyncClient(Settings(redis_url=f"{own_server.url}?socket_timeout=600"))
    yield client
    asyncio.run(client.close())


@pytest.mark.parametrize("name", METHODS)
def test_it_has_every_method_of_the_client_with_the_same_parameters(name):
    plain, awaited = getattr(Client, name), getattr(AsyncClient, name)
    assert inspect.signature(awaited) == inspect.signature(plain)
    iterates = typing.get_origin(inspect.signature(plain).return_annotation) is Iterator
    assert (inspect.isasyncgenfunction if iterates else inspect.iscoroutinefunction)(awaited)


ON_A_RUN = [
    AsyncClient.get,
    lambda client, run_id: listed(client.events(run_id)),
    lambda client, _: listed(client.events()),
    lambda client, _: listed(client.export()),
    lambda client, run_id: listed(client.stream(run_id)),
    lambda client, _: client.enqueue("b", key="k"),
    lambda client, _: client.enqueue_many("b", [{}, {}]),
    lambda client, _: client.schedule("nightly", "b", cron="0 3 * * *"),
    lambda client, _: client.list(agent="a"),
    lambda client, _: client.status(),
    lambda client, _: client.inbox(),
    lambda client, _: client.dead_letters(),
    lambda client, _: client.dead_letter_groups(),
    AsyncClient.wait,
    AsyncClient.cancel,
]


@pytest.mark.parametrize("connected", [False, True])
def test_the_loop_goes_on_while_calls_wait_for_a_stalled_server(own_server, writer, client, connected, monkeypatch):
    async def main():
        if connected:
            await client.status()
        own_server.freeze()
        calls = [asyncio.create_task(method(client, run_id)) for method in ON_A_RUN]
        await turns()
        assert not any(call.done() for call in calls)
        assert set(threading.enumerate()) <= threads
        own_server.thaw()
        await asyncio.gather(*calls)
        assert calls[ON_A_RUN.index(AsyncClient.wait)].result().status == "cancelled"
        with pytest.raises(RunNotFound):
            await client.get("absent")

    run_id, threads = writer.enqueue("a"), set(threading.enumerate())
    monkeypatch.setattr("persistence.redis.bridge.time", None)
    monkeypatch.setattr("persistence.redis.thread_line.ThreadLine.exchange", lambda *_: pytest.fail("a call blocked"))
    asyncio.run(main())


def test_the_loop_goes_on_while_the_embedded_server_starts_and_stops(tmp_path, monkeypatch):
    async def main():
        def only_once_the_loop_has_turned(method):
            def call(server):
                calls.append(method.__name__)
                asyncio.run_coroutine_threadsafe(turns(), loop).result(30)
                method(server)

            monkeypatch.setattr(EmbeddedServer, method.__name__, call)

        loop = asyncio.get_running_loop()
        only_once_the_loop_has_turned(EmbeddedServer.ensure_running)
        only_once_the_loop_has_turned(EmbeddedServer.close)
        async with AsyncClient(Settings(data_dir=tmp_path / "store")) as client:
            await asyncio.gather(*(client.enqueue("a") for _ in range(50)))
            assert (await client.status()).runs["queued"] == 50

    calls = []
    asyncio.run(main())
    assert calls == ["ensure_running", "close"]


def test_a_server_that_is_gone_is_waited_for_and_named(tmp_path):
    client = AsyncClient(Settings(redis_url=f"unix://{tmp_path}/absent", store_wait=0.1))
    with pytest.raises(StoreUnavailable, match="absent cannot be reached"):
        asyncio.run(client.status())


def test_one_client_serves_several_loops_in_turn(client, writer):
    async def hear(speaker):
        speaker.say("a")
        heard = []
        async for item in client.stream(speaker.id):
            heard.append(item.value)
            speaker.say("b") if item.value == "a" else speaker.finish(7)
        return heard, await client.result(speaker.id, int)

    assert [asyncio.run(hear(Speaker(writer))) for _ in range(3)] == [(["a", "b"], 7)] * 3


WAITING = {
    "wait": AsyncClient.wait,
    "result": AsyncClient.result,
    "stream": lambda client, run_id: listed(client.stream(run_id)),
}


@pytest.mark.parametrize("call", WAITING)
def test_a_cancelled_call_ends_and_leaves_no_subscription(own_server, client, writer, call):
    async def main():
        cancelled, other = (asyncio.create_task(WAITING[call](client, one.id)) for one in speakers)
        await until(lambda: len(watched(own_server)) == 2)
        cancelled.cancel()
        await turns()
        assert cancelled.cancelled()
        await until(lambda: watched(own_server) == [f"{{runner}}:watch:{speakers[1].id}"])
        speakers[1].finish()
        await other
        await until(lambda: not watched(own_server))

    speakers = Speaker(writer), Speaker(writer)
    asyncio.run(main())


@pytest.mark.parametrize("call", [*WAITING, "events"])
def test_a_read_is_cancelled_at_once_although_the_server_is_stalled(own_server, client, writer, call):
    async def main():
        await client.status()
        own_server.freeze()
        task = asyncio.create_task(method(client, run_id))
        await turns()
        task.cancel()
        await turns()
        assert task.cancelled()
        own_server.thaw()
        assert (await client.get(run_id)).id == run_id  # the abandoned reply is not taken for this one

    method = WAITING.get(call, lambda client, _: listed(client.events(follow=True)))
    run_id = writer.enqueue("a")
    asyncio.run(main())


def test_a_cancelled_change_is_finished_first(client, writer):
    async def main():
        task = asyncio.create_task(client.enqueue_many("a", [{}] * 1000))
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert writer.status().runs["queued"] == 1000


@pytest.mark.parametrize("closed", [False, True])
def test_a_stream_that_is_left_leaves_no_subscription(own_server, client, writer, closed):
    async def main():
        items = client.stream(speaker.id)
        first = asyncio.create_task(anext(items))
        await until(lambda: watched(own_server))
        speaker.say("a")
        assert (await first).value == "a"
        if closed:
            async with aclosing(items):
                pass
        del items, first
        await until(lambda: not watched(own_server))

    speaker = Speaker(writer)
    asyncio.run(main())


def test_errors_reach_the_awaiting_task(client, writer):
    run_id = writer.enqueue("a")
    with pytest.raises(TimeoutError, match="is still queued"):
        asyncio.run(client.result(run_id, timeout="10ms"))
    writer.cancel(run_id)
    with pytest.raises(RunFailed, match="is cancelled"):
        asyncio.run(client.result(run_id))


TYPED = """
from typing import Any, assert_type
from runner import AsyncClient, Client, Run, StreamItem

def helps(order: str) -> int:
    return 1

async def main(plain: Client, client: AsyncClient) -> None:
    assert_type(plain.result("r", int), int)
    assert_type(plain.result("r"), Any)
    assert_type(await client.result("r", type=list[str], timeout=1), list[str])
    assert_type(await client.enqueue(helps, {"order": "A17"}, tenant="acme"), str)
    assert_type(await client.wait("r", timeout="1s"), Run)
    async with client as same:
        async for item in same.stream("r", after="1"):
            assert_type(item, StreamItem)
    await client.enqueue("helps", tenants="acme")  # type: ignore[call-arg]
    await client.get(5)  # type: ignore[arg-type]
    client.cancel("r")  # type: ignore[unused-coroutine]
"""


@pytest.mark.slow
def test_mypy_knows_the_parameters_and_the_results(request, tmp_path):
    (program := tmp_path / "program.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", f"--cache-dir={tmp_path}/cache", program]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_it_converses_with_a_worker_whose_agent_also_uses_one(project):
    project.write_app("""
        client = AsyncClient()

        @step(effect="read")
        async def overhear(run_id: str) -> list[str]:
            return [item.value async for item in client.stream(run_id) if item.kind == "value"]

        @app.agent
        async def listens(run_id: str) -> list[str]:
            return await overhear(run_id)

        @app.agent
        async def echoes() -> None:
            while word := await receive("word", str):
                emit(word)
    """)
    project.start_worker()

    async def main():
        async with AsyncClient(project.client.settings) as client:
            echoes, words = await client.enqueue("echoes"), iter(["b", "c", ""])
            listens = await client.enqueue("listens", {"run_id": echoes})
            await client.send(echoes, "word", "a")
            async for item in client.stream(echoes):
                if item.kind == "value":
                    await client.send(echoes, "word", next(words))
            return await client.result(listens, list[str], timeout=60)

    assert asyncio.run(main()) == ["a", "b", "c"]
