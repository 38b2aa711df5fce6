"""Waiting readers are pushed to, share a connection, and outlive whatever happens to it."""

import asyncio
import multiprocessing
import signal
import threading

import pytest
import redis

from persistence.queries import watching
from runner import AsyncClient, Client, Settings, StoreUnavailable
from tests.rigs.servers import Node, Sentinel, eventually
from tests.rigs.speaker import Speaker, watched

pytestmark = pytest.mark.slow


@pytest.fixture
def no_polling(monkeypatch):
    """A reader that is not pushed to then waits for ever."""
    monkeypatch.setattr(watching._Hub, "_poll_later", lambda *_, **__: None)


@pytest.fixture
def quick_pings(monkeypatch):
    monkeypatch.setattr("persistence.redis.subscriber.PING_SECONDS", 0.1)


def values(client, run_id):
    return [item.value for item in client.stream(run_id)]


def calls(server, command):
    return server.client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def subscriptions(server):
    return [one["id"] for one in server.client.client_list("pubsub")]


def hubs():
    return {thread for thread in threading.enumerate() if thread.name == "runner-watches"}


def test_a_waiting_reader_reads_nothing_while_nothing_happens(own_server, writer, reader):
    run_id = writer.enqueue("a")
    before = calls(own_server, "llen")  # each look at a run has one
    with pytest.raises(TimeoutError):
        reader.wait(run_id, timeout=1)
    assert calls(own_server, "llen") - before <= 4  # at first, on opening the watch, once subscribed, and at the end


def test_thousands_of_tasks_and_threads_share_a_subscription_and_its_reads(own_server, writer, meanwhile, no_polling):
    async def main():
        tasks = [asyncio.create_task(client.result(one.id)) for one in speakers for _ in range(10)]
        await asyncio.to_thread(eventually, lambda: len(watched(own_server)) == len(speakers))
        assert len(subscriptions(own_server)) == 1
        assert len(own_server.client.client_list()) <= 5  # with the writer's, and the one that asks
        threads = [meanwhile(client._client.result, one.id) for one in speakers[:20]]
        await asyncio.to_thread(lambda: [one.finish(one.id) for one in speakers])
        assert await asyncio.gather(*tasks) == [one.id for one in speakers for _ in range(10)]
        assert [thread.result(30) for thread in threads] == [one.id for one in speakers[:20]]
        await client.close()

    own_server.client.config_set("appendfsync", "no")
    speakers = [Speaker(writer, run_id) for run_id in writer.enqueue_many("a", [{}] * 300)]
    client = AsyncClient(writer.settings)
    asyncio.run(main())


def test_many_streams_are_read_in_one_script_also_if_a_reply_cannot_hold_them_all(
    own_server, writer, reader, meanwhile, no_polling, monkeypatch
):
    monkeypatch.setattr("persistence.queries.output.PAGE_BYTES", 4000)
    speakers = [Speaker(writer) for _ in range(40)]
    heard = [meanwhile(values, reader, one.id) for one in speakers]
    eventually(lambda: len(watched(own_server)) == len(speakers))
    before, everything = calls(own_server, "evalsha"), own_server.client.pipeline()
    for one in speakers:
        everything.rpush(one.store.keys.output + one.id, f'value \n"{one.id}"')
        everything.hset(one.store.keys.run + one.id, "status", "completed")
        everything.publish(one.store.keys.run_channel + one.id, "")
    everything.execute()
    assert [one.result(30) for one in heard] == [[one.id] for one in speakers]
    assert calls(own_server, "evalsha") - before < len(speakers) / 2


def test_no_item_is_missed_however_it_races_with_the_subscription(writer, reader, meanwhile, no_polling):
    for _ in range(50):
        speaker = Speaker(writer)
        heard = meanwhile(values, reader, speaker.id)
        for number in range(3):
            speaker.say(number)
        speaker.finish()
        assert heard.result(30) == [0, 1, 2]


@pytest.mark.parametrize("fault", ["dropped", "killed", "shut down"])
def test_readers_miss_nothing_across_a_lost_connection(own_server, writer, reader, meanwhile, no_polling, fault):
    speaker = Speaker(writer)
    speaker.say("before")
    heard, result = meanwhile(values, reader, speaker.id), meanwhile(reader.result, speaker.id)
    for number in range(3):
        eventually(lambda: watched(own_server))
        if fault == "dropped":
            own_server.client.client_kill_filter(_type="pubsub")
        else:
            own_server.process.send_signal(signal.SIGKILL if fault == "killed" else signal.SIGTERM)
            own_server.process.wait()
            own_server.start()
        speaker.say(number)
    speaker.finish("done")
    assert (heard.result(30), result.result(30)) == (["before", 0, 1, 2], "done")


def test_a_connection_that_falls_silent_is_replaced(own_server, writer, reader, meanwhile, quick_pings):
    speaker = Speaker(writer)
    heard = meanwhile(values, reader, speaker.id)
    first = set(eventually(lambda: subscriptions(own_server)))
    subscriber = reader._watches_of(speaker.id)._hub._subscriber
    own_server.freeze()
    eventually(lambda: subscriber.is_down)
    own_server.thaw()
    eventually(lambda: set(subscriptions(own_server)) - first)
    speaker.say("a")
    speaker.finish()
    assert heard.result(30) == ["a"]


def test_an_outage_longer_than_the_store_wait_is_raised(own_server, writer, meanwhile):
    with Client(Settings(redis_url=own_server.url, store_wait=0.2)) as reader:
        waits = meanwhile(reader.wait, writer.enqueue("a"))
        eventually(lambda: watched(own_server))
        own_server.kill()
        with pytest.raises(StoreUnavailable, match="cannot be reached"):
            waits.result(30)


def test_a_reader_follows_a_failover(meanwhile, no_polling):
    with Node() as primary, Node() as replica:
        replica.follow(primary)
        with Sentinel(primary) as sentinel, Client(Settings(redis_url=sentinel.runner_url)) as client:
            speaker = Speaker(client)
            speaker.say("before")
            replica.catch_up(primary)
            heard = meanwhile(values, client, speaker.id)
            eventually(lambda: watched(primary))
            sentinel.fail_over()
            eventually(lambda: not replica.is_replica())
            primary.kill()
            eventually(lambda: watched(replica))
            speaker.say("after")
            speaker.finish()
            assert heard.result(30) == ["before", "after"]


def test_a_reader_brings_back_the_embedded_server(tmp_path, meanwhile, no_polling):
    def subscribed_server():
        try:
            return direct.pubsub_channels("*:watch:*") and direct.info()["process_id"]
        except redis.ConnectionError:
            return None

    with Client(Settings(data_dir=tmp_path / "store")) as client:
        speaker = Speaker(client)
        direct = speaker.store.connection.client
        heard = meanwhile(values, client, speaker.id)
        first = eventually(subscribed_server)
        direct.shutdown()
        eventually(lambda: subscribed_server() not in (None, [], first))
        speaker.say("a")
        speaker.finish()
        assert heard.result(30) == ["a"]


def test_a_forked_child_subscribes_for_itself_and_spares_its_parent(own_server, writer, reader, meanwhile, no_polling):
    def in_child():
        assert reader.result(theirs.id) == "theirs"
        reader.close()

    ours, theirs = Speaker(writer), Speaker(writer)
    result = meanwhile(reader.result, ours.id)
    parents = eventually(lambda: subscriptions(own_server))
    (child := multiprocessing.get_context("fork").Process(target=in_child, daemon=True)).start()
    eventually(lambda: len(watched(own_server)) == 2)
    theirs.finish("theirs")
    child.join(30)
    eventually(lambda: subscriptions(own_server) == parents)
    ours.finish("ours")
    assert (child.exitcode, result.result(30)) == (0, "ours")


@pytest.mark.parametrize("refused_at_first", [True, False])
def test_a_user_who_may_not_subscribe_polls(own_server, writer, meanwhile, refused_at_first):
    def grant(*channels):
        rules = "on", ">secret", "~{runner}:*", "+@all", "resetchannels", "&{runner}:bell", *channels
        own_server.client.execute_command("ACL", "SETUSER", "ana", *rules)

    grant() if refused_at_first else grant("&{runner}:watch:*")
    with Client(Settings(redis_url=own_server.url.replace("//", "//ana:secret@"))) as reader:
        speaker = Speaker(reader)
        heard = meanwhile(values, reader, speaker.id)
        if not refused_at_first:
            eventually(lambda: watched(own_server))
            grant()
        eventually(own_server.client.acl_log)
        speaker.say("a")
        speaker.finish()
        assert heard.result(30) == ["a"]


def test_a_change_that_nobody_publishes_is_found_in_the_end(own_server, writer, reader, meanwhile, monkeypatch):
    monkeypatch.setattr(watching, "RECHECK_SECONDS", 0.05)
    waits = meanwhile(reader.wait, run_id := writer.enqueue("a"))
    eventually(lambda: calls(own_server, "llen") > 5)
    own_server.client.hset(f"{{runner}}:run:{run_id}", "status", "cancelled")
    assert waits.result(30).status == "cancelled"


def test_a_store_of_format_1_is_polled(own_server, writer, reader, meanwhile):
    run_id = writer.enqueue("a")
    own_server.client.set("{runner}:format", 1)
    waits = meanwhile(reader.wait, run_id)
    eventually(lambda: watched(own_server) and calls(own_server, "llen") > 5)
    own_server.client.hset(f"{{runner}}:run:{run_id}", "status", "completed")  # as its workers do, telling nobody
    assert waits.result(30).status == "completed"


def test_a_reader_goes_on_when_its_client_is_closed(own_server, writer, reader, meanwhile, no_polling):
    speaker = Speaker(writer)
    result = meanwhile(reader.result, speaker.id)
    eventually(lambda: watched(own_server))
    reader.close()
    speaker.finish(5)
    assert result.result(30) == 5


@pytest.mark.parametrize("closed", [False, True])
def test_the_thread_ends_with_the_client_or_when_idle(own_server, writer, reader, meanwhile, monkeypatch, closed):
    monkeypatch.setattr(watching, "LINGER_SECONDS", 1000 if closed else 0.01)
    for _ in range(2):
        speaker, others = Speaker(writer), hubs()
        waits = meanwhile(reader.wait, speaker.id)
        eventually(lambda one=speaker: one.store.keys.run_channel + one.id in watched(own_server))
        (thread,) = hubs() - others
        speaker.finish()
        waits.result(30)
        if closed:
            reader.close()
        thread.join(30)
        assert not thread.is_alive()


def test_a_run_that_has_ended_needs_no_subscription(own_server, writer, reader):
    (speaker := Speaker(writer)).finish()
    others = hubs()
    reader.wait(speaker.id), reader.result(speaker.id), list(reader.stream(speaker.id))
    assert hubs() <= others
