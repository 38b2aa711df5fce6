"""Waits while descendants follow an operator's cancel or redrive. What cannot be done now is left to workers' sweeps.

Workers relay the same calls meanwhile, so a cascade may leave a shard just before it is looked at, for one that has
been looked at already. But each shard counts the orders that it has sent to children in others. When no count has risen
during a whole round of the shards, every cascade that began before the round has ended.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from persistence.errors import StoreUnavailable
from persistence.shards.relay import relay, targets_of
from persistence.shards.shards import Shards
from persistence.store import Store

# A bound, since other cascades may keep the counts rising. Each round takes a cascade at least one shard further.
MOST_ROUNDS = 100


@contextmanager
def cascading_from(shards: Shards, store: Store) -> Iterator[None]:
    """Wraps a change to a run in `store`. No other shard is asked unless the cascade leaves that one."""
    before = _orders_sent(store)
    yield
    _if_reachable(store.children.follow_all_parents)
    if _orders_sent(store) != before:
        finish_cascades(shards)


def finish_cascades(shards: Shards) -> None:
    with suppress(StoreUnavailable):
        up = shards.answering()
        counts = list(map(_orders_sent, up))
        for _ in range(MOST_ROUNDS):
            for store in up:
                _if_reachable(partial(_relay_from, up, store))
            for store in up:
                _if_reachable(store.children.follow_all_parents)
            before, counts = counts, list(map(_orders_sent, up))
            if counts == before:
                return


def _relay_from(shards: Shards, source: Store) -> None:
    for target in targets_of(shards, source):
        if target.shard.number not in shards.down:
            _if_reachable(partial(relay, source, target))


def _orders_sent(store: Store) -> int | None:
    """None if the shard does not answer."""
    if store.shard.total == 1:
        return 0
    with suppress(StoreUnavailable), store.connection.reach() as client:
        return int(client.hget(store.keys.call_numbers, "orders") or 0)
    return None


def _if_reachable(work: Callable[[], object]) -> None:
    with suppress(StoreUnavailable):
        work()
