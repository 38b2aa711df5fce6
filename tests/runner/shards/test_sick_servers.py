"""A server that is frozen, has lost its replica or has left the cluster holds up nothing on the others."""

import time
from contextlib import closing, contextmanager, suppress
from itertools import permutations
from unittest.mock import Mock

import pytest

from persistence.errors import StoreUnavailable
from persistence.model.options import Flow
from persistence.model.placement import shard_of_name
from persistence.redis.connection import Connection
from persistence.shards.namespace import Namespace
from persistence.shards.relay import targets_of
from runner.worker.shard_upkeep import Parts
from runner.worker.upkeep import Upkeep
from tests.rigs.clusters import IN_MEMORY, PATIENT, Cluster, ClusterNode
from tests.rigs.project import Project
from tests.rigs.servers import eventually

TENANT_IN = {shard_of_name(name, 16): name for name in map(str, range(200))}


@pytest.fixture(scope="module")
def primaries():
    with Cluster(options=(*PATIENT, *IN_MEMORY)) as cluster:
        yield cluster


def answers(store):
    with suppress(StoreUnavailable):
        return store.scripts.call("answer_probe")
    return False


def shards_on(cluster, namespace, server):
    return [shard for shard in range(16) if cluster.primary_of(namespace, shard) is server]


def test_a_server_that_has_left_the_cluster_is_not_believed(primaries, namespace):
    """`redis-cli --cluster del-node` leaves a server running with no slots, and URLs may still name it."""
    with ClusterNode(*IN_MEMORY) as departed:
        url = f"{primaries.url},127.0.0.1:{departed.port}"
        for _ in range(20):  # a random server is asked
            with closing(Namespace(url, namespace)) as opened:
                assert all(map(answers, opened.shards(16)))


@contextmanager
def frozen(server):
    server.freeze()
    try:
        yield
    finally:
        server.thaw()


def test_only_the_first_call_waits_for_a_frozen_server(primaries, namespace):
    server = primaries.primary_of(namespace)
    its_own = shards_on(primaries, namespace, server)
    with closing(Namespace(f"{primaries.url}?socket_timeout=1", namespace)) as opened:
        shards = opened.shards(16)
        eventually(lambda: all(map(answers, shards)))
        with frozen(server):
            assert not answers(shards[0])
            deadline = time.monotonic() + 4
            while time.monotonic() < deadline:
                with pytest.raises(StoreUnavailable, match="failed to answer"):
                    shards[its_own[-1]].scripts.call("answer_probe")
            eventually(lambda: shards.answering().down == its_own)
        eventually(lambda: not shards.answering().down)


def test_runs_and_leases_of_other_shards_go_on_beside_a_frozen_server(primaries, namespace, tmp_path):
    server = primaries.primary_of(namespace)
    sound = sorted(set(range(16)) - set(shards_on(primaries, namespace, server)))
    with Project(tmp_path, redis_url=primaries.url, namespace=namespace, lease=4, drain_timeout=1) as project:
        project.write_app(
            """
            app.agent(name="holds")(lambda gate: [note(gate), hold(gate)] and None)
            app.agent(name="child")(lambda: "done")
            app.agent(name="parent")(lambda tenant: spawn("child", tenant=tenant).result())
            """
        )
        client, worker = project.client, project.start_worker("--processes", "1")
        held = {
            gate: client.enqueue("holds", {"gate": gate}, tenant=TENANT_IN[shard])
            for gate, shard in {"frozen": 0, "ends": sound[0], "stays": sound[1]}.items()
        }
        eventually(lambda: len(project.notes()) == 3, seconds=90)
        with frozen(server):
            deadline = time.monotonic() + 12  # three leases
            while time.monotonic() < deadline:
                run_id = client.enqueue("parent", {"tenant": TENANT_IN[sound[1]]}, tenant=TENANT_IN[sound[0]])
                assert client.result(run_id, timeout=30) == "done"
            project.open_gate("ends")
            assert (project.wait(held["ends"]).status, client.get(held["ends"]).attempt) == ("completed", 1)
            worker.terminate()
            assert (worker.wait(60), client.get(held["stays"]).status) == (0, "queued")


def test_a_round_of_relaying_waits_once_for_a_server_that_lacks_its_replica(namespace, monkeypatch):
    send, short_waits = Connection.send_replicated, []

    def counting(self, replicas, *command):
        reply, found = send(self, replicas, *command)
        short_waits.extend([self] * (found < replicas))
        return reply, found

    monkeypatch.setattr(Connection, "send_replicated", counting)
    with (
        Cluster(replicas=1, options=(*PATIENT, *IN_MEMORY)) as cluster,
        closing(Namespace(cluster.url, namespace, fence_replicas=1)) as opened,
    ):
        shards, server = opened.shards(16), cluster.primary_of(namespace)
        sound = sorted(set(range(16)) - set(shards_on(cluster, namespace, server)))
        pairs = [*permutations([*shards_on(cluster, namespace, server)[:2], *sound[:2]], 2)]
        upkeep = Upkeep(Parts(*[Mock(shards=shards)] * len(Parts._fields)), Mock(), [])
        for source, target in pairs:
            with shards[source].connection.reach() as client:
                client.rpush(f"{shards[source].keys.remote_calls}{target}", '1 {"name":"drop_remote_link","id":"x"}')
                client.zadd(shards[source].keys.remote_calls_due, {target: 0})
            upkeep._of_shards[source].in_touch = True
            upkeep._relay_soon(source, target)
        cluster.replica_of(server).kill()
        upkeep._relay()
        assert len(short_waits) == 1
        assert shards[sound[1]] not in targets_of(shards, shards[sound[0]])


def test_a_client_that_has_rested_gives_no_run_to_a_server_that_died_meanwhile(namespace, monkeypatch):
    monkeypatch.setattr("persistence.shards.shards.PROBE_SECONDS", 0)
    with Cluster(options=(*PATIENT, *IN_MEMORY)) as cluster, closing(Namespace(cluster.url, namespace)) as opened:
        shards = opened.shards(16)
        assert not shards.answering().down
        cluster.primary_of(namespace).kill()
        assert all(answers(shards.for_new_run(Flow())) for _ in range(16))
