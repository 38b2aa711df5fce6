"""A client's connection to the store, which is opened at first use."""

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

from persistence.errors import Conflict, NotUpgraded
from persistence.persister import RunPersister, patiently
from persistence.queries.runs import Queries
from persistence.queries.watching import Watches
from persistence.redis.bridge import off_loop
from persistence.redis.keys import Layout
from persistence.shards.namespace import Namespace
from persistence.shards.shards import Shards
from persistence.store import Store
from runner.client.connect import PATIENCE_SECONDS, OpenStore, open_store
from runner.client.incomplete import report_incomplete

if TYPE_CHECKING:
    from runner.settings import Settings

T = TypeVar("T")

_NOT_FOR_FORMAT_1 = (
    "The store has format 1, whose workers cannot read encrypted data. "
    "Unset RUNNER_ENCRYPTION_KEYS until the store is upgraded: runner upgrade"
)


class _NeedingUpgrade:
    """Turns `NotUpgraded` into `Conflict`: a change that a store of format 1 cannot take is no outage."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, NotUpgraded):
            raise Conflict(str(error)) from None


needing_upgrade = _NeedingUpgrade()


class _Link:
    """The shards of an open namespace."""

    def __init__(self, shards: Shards, patience: float, store_wait: float) -> None:
        self.persister = RunPersister(shards, patience=patience)
        self.watches = {store: Watches(store.connection, store.keys, store.scripts, store_wait) for store in shards}


class Session:
    def __init__(self, settings: "Settings | None" = None) -> None:
        if settings is None:
            from runner.settings import Settings  # only now: `runner enqueue` does without pydantic

            settings = Settings()
        self.settings = settings
        self._lock = threading.Lock()  # held while the embedded server starts, so that is done off the event loop
        self._opened: OpenStore | None = None
        self._links: dict[int, _Link] = {}  # by the number of shards, which is a guess until the namespace is created
        self._link: _Link | None = None  # set once the namespace exists. A read does not create the namespace.

    def close(self) -> None:
        """Drop the connections, and the hold on the embedded server. A later call connects again."""
        if self._opened or self._link or self._lock.locked():
            off_loop(self._close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _use(self, shards: Shards) -> None:
        """For tests, which bring their own store."""
        self._link = self._links[shards.total] = _Link(shards, 0, self.settings.store_wait)

    def _read_run(self, run_id: str, query: Callable[[Queries], T]) -> T:
        return self._read_shard(run_id, lambda store: query(store.queries))

    def _read_shard(self, run_id: str, query: Callable[[Store], T]) -> T:
        return self._read(lambda shards: query(shards.of_run(run_id)))

    def _read(self, query: Callable[[Shards], T]) -> T:
        """Unlike `_list`, this fails if a shard that `query` asks is down."""
        persister = self._persister()
        return persister.retry_until_answered("read the store", lambda: query(persister.shards))

    def _list(self, query: Callable[[Shards], T], tenant: str | None = None) -> T:
        """Run `query` on the shards that answer, or on the `tenant`'s shard, and warn of those that are down."""
        found, asked = self._read(lambda shards: (query(part := shards.answering(tenant)), part))
        if asked.down:
            report_incomplete(asked.down, asked.total)
        return found

    def _persister(self, *, create: bool = False) -> RunPersister:
        return self._checked_link(create=create).persister

    def _checked_link(self, *, create: bool = False) -> _Link:
        if link := self._link:
            return link
        opened = self._opened or (
            self._open(create) if self.settings.redis_url else off_loop(partial(self._open, create))
        )
        namespace = opened.namespace
        # Outside the lock: while Redis is away, callers wait for it side by side, not one after another.
        layout = patiently(partial(namespace.layout, create=create), min(PATIENCE_SECONDS, self.settings.store_wait))
        if layout and layout.format == 1 and self.settings.encryption_keys:
            raise Conflict(_NOT_FOR_FORMAT_1)
        link = self._link_to(namespace, layout or namespace.new_layout)
        if layout and self._opened is opened:
            self._link = link
        return link

    def _open(self, create: bool) -> OpenStore:
        with self._lock:
            self._opened = self._opened or open_store(self.settings, create=create)
            return self._opened

    def _link_to(self, namespace: Namespace, layout: Layout) -> _Link:
        wait = self.settings.store_wait
        return self._links.get(layout.shards) or self._links.setdefault(
            layout.shards, _Link(namespace.shards(layout.shards), min(PATIENCE_SECONDS, wait), wait)
        )

    def _close(self) -> None:
        with self._lock:
            opened, links = self._opened, self._links
            self._opened, self._link, self._links = None, None, {}
        for link in links.values():
            for watches in link.watches.values():
                watches.close()
        if opened:
            opened.close()
