"""The two kinds of store that a soak runs on, and what can befall each."""

import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

import redis

from persistence.model.placement import shard_of_run
from persistence.shards.namespace import SHARDS_ON_A_CLUSTER
from tests.chaos.proxy import Proxy
from tests.rigs.clusters import PATIENT, Cluster
from tests.rigs.servers import DURABLE, Server, eventually

NAMESPACE = "runner"
FAILOVER_SECONDS = 120


@dataclass(frozen=True)
class Loss:
    """A killed primary. What its shards stored between `start` and `end` never reached the replica that took over."""

    shards: frozenset
    start: float
    end: float


class OneServer(ExitStack):
    """The daemons and the users reach it at `url`, through a proxy. The operator has `direct_url`."""

    def __init__(self, shards=None):
        super().__init__()
        self.shards, self.fence_replicas = shards or 1, 0
        self.server = server = self.enter_context(Server(*DURABLE))
        self.proxy = self.enter_context(closing(Proxy(server.folder / "proxy.sock", server.folder / "redis.sock")))
        self.url, self.direct_url = self.proxy.url, server.url

    def primaries(self):
        return [self.server]

    def seen(self):
        return {"replies dropped": self.proxy.dropped}


class LoadedCluster(Cluster):
    """It has so much data that a replica is seen loading it."""

    def await_health(self):
        def is_healthy():
            with suppress(redis.BusyLoadingError):
                Cluster.await_health(self)
                return True
            return False

        eventually(is_healthy, FAILOVER_SECONDS)


class ThreePrimaries(ExitStack):
    """A cluster on deploy/redis-cluster.conf, with a replica for each primary. Each fault returns once it is whole."""

    def __init__(self, shards=None):
        super().__init__()
        self.shards, self.fence_replicas = shards or SHARDS_ON_A_CLUSTER, 1
        self._cluster = self.enter_context(LoadedCluster(primaries=3, replicas=1))
        self.url = self.direct_url = self._cluster.url
        self._cut = self._lost_bytes = 0

    def seen(self):
        return {"connections cut": self._cut, "bytes of writes lost with a primary": self._lost_bytes}

    def primaries(self):
        return self._cluster.primaries()

    def cut_connections(self):
        for node in self._cluster.primaries():
            self._cut += node.client.client_kill_filter(_type="normal") + node.client.client_kill_filter(_type="pubsub")

    def move_shard_of(self, run_id, chance, meanwhile):
        source = self._primary_of(run_id)
        target = chance.choice([node for node in self._cluster.primaries() if node is not source])
        self._cluster.move(NAMESPACE, shard_of_run(run_id, self.shards), target, meanwhile)

    def fail_over(self, run_id):
        self._cluster.fail_over(self._primary_of(run_id))

    def kill_primary_of(self, run_id, last_instant):
        """Over loopback a replica misses next to nothing. So it is cut off first, while `last_instant` is called."""
        primary = self._primary_of(run_id)
        replica = self._cluster.replica_of(primary)
        shards = frozenset(one for one in range(self.shards) if self._cluster.primary_of(NAMESPACE, one) is primary)
        start = time.time()
        replica.catch_up(primary)
        replica.freeze()
        try:
            primary.client.client_kill_filter(_type="replica")
            cut_at = primary.client.info("replication")["master_repl_offset"]
            last_instant()
            self._lost_bytes += primary.client.info("replication")["master_repl_offset"] - cut_at
            primary.kill()
        finally:
            replica.thaw()
        loss = Loss(shards, start, time.time())
        self._cluster.suspect_quickly()
        eventually(lambda: _is_primary(replica), FAILOVER_SECONDS)
        self._cluster.set_node_timeout(PATIENT[1])
        primary.start()
        eventually(primary.is_replica, FAILOVER_SECONDS)
        self._cluster.await_health()
        return loss

    def _primary_of(self, run_id):
        return self._cluster.primary_of(NAMESPACE, shard_of_run(run_id, self.shards))


def dump_of(server):
    server.client.config_set("rdbcompression", "no")
    # A child that rewrites the append-only file does not hinder SAVE, but one that serves a replica does.
    eventually(lambda: not server.client.info("persistence")["rdb_bgsave_in_progress"])
    with redis.Redis.from_url(server.url, socket_timeout=120) as patient:  # a large store takes many seconds
        patient.save()
    return (server.folder / "dump.rdb").read_bytes()


def _is_primary(node):
    with suppress(redis.ConnectionError):
        return node.client.info("replication")["role"] == "master"
    return False
