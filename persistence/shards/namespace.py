"""Opens a namespace, and finds out how many shards it has."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

from persistence.errors import StoreRefused, StoreUnavailable
from persistence.model.encryption import NO_KEYS, Keyring
from persistence.model.placement import Shard
from persistence.redis.cluster import Cluster, Slot
from persistence.redis.connection import Connection
from persistence.redis.keys import FORMAT_VERSION, Layout, hash_tag_of, slot_of
from persistence.redis.node import Node
from persistence.redis.scripts import wrong_format
from persistence.redis.urls import is_cluster, without_secrets
from persistence.shards.shards import Shards
from persistence.store import Store

SHARDS_ON_A_CLUSTER = 16


class Namespace:
    """Nothing connects to Redis until the first use. `shards(total)` gives the stores of so many shards."""

    def __init__(
        self,
        url: str,
        name: str,
        *,
        shards: int | None = None,
        fence_replicas: int = 0,
        keyring: Keyring = NO_KEYS,
        revive: Callable[[], None] | None = None,
        kind: type[Connection] = Connection,
    ) -> None:
        """With `shards`, a stored namespace that has another number is refused."""
        server = Cluster(url) if is_cluster(url) else Node.at(url)
        self.address = without_secrets(url)
        self.shards = cache(self._open)
        self._name, self._fence_replicas, self._keyring = name, fence_replicas, keyring
        self._server, self._revive, self._kind = server, revive, kind
        self._wanted = shards
        self.new_layout = Layout(FORMAT_VERSION, shards or (SHARDS_ON_A_CLUSTER if is_cluster(url) else 1))

    def layout(self, *, create: bool) -> Layout | None:
        """None if nothing is stored, and nothing was to be created."""
        found = self._find()
        if create and not found:
            # The first shard decides between processes that race. The others work without their copy of its layout.
            found = self.shards(self.new_layout.shards).first.create()
            self.complete(found or self.new_layout)
        if found and self._wanted not in (None, found.shards):
            raise wrong_format(self.address, found.encode(), self.new_layout.shards)
        return found

    def complete(self, layout: Layout) -> None:
        """Give each shard that answers the layout, if it lacks it."""
        for store in self.shards(layout.shards) if layout.shards > 1 else ():
            with suppress(StoreUnavailable):
                store.create()

    def close(self) -> None:
        self._server.close()

    def _find(self) -> Layout | None:
        """Each shard has the layout, so any one that answers will do."""
        outage = None
        for store in self.shards(self.new_layout.shards):
            try:
                if found := store.layout():
                    return found
            except StoreRefused:
                raise
            except StoreUnavailable as error:
                outage = outage or (error if store.shard.number == 0 else None)
        if outage:
            raise outage
        return None

    def _open(self, total: int) -> Shards:
        return Shards([self._store(Shard(number, total)) for number in range(total)])

    def _store(self, shard: Shard) -> Store:
        server, tag = self._server, hash_tag_of(self._name, shard.number)
        address = self.address if shard.total == 1 else f"{self.address} (shard {shard.number})"
        connection = self._kind(
            server if isinstance(server, Node) else Slot(server, slot_of(tag)), address, self._revive
        )
        return Store(connection, self._name, self._fence_replicas, self._keyring, shard)
