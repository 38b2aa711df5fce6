"""Carries calls from one shard to another.

A script can change only its own shard. What it would do in another, such as waking a parent, it adds to a list of
*remote calls* for that shard, together with its own change. Any process may then relay them: it reads the first ones,
has the other shard make them, and drops them. A call has a rising number, and a shard remembers the last that it has
made for each caller. So each is made once and in order, whoever relays it and wherever that process dies.

A sweep hands the lists to workers. A worker relays a spawn or a send of its own at once, since it needs the answer.
"""

from persistence.errors import StoreRefused
from persistence.queries.paging import PAGE_BYTES
from persistence.shards.shards import Shards
from persistence.store import Store

CALLS_AT_ONCE = 100


def relay(source: Store, target: Store) -> None:
    """Return once the calls that `source` had for `target` are made."""
    # Each side waits for its replicas, or a failover could undo one half of a call.
    replicas, shard, left = source.arrival_replicas, target.shard.number, None
    while left is None or left > 0:
        room = {"most": CALLS_AT_ONCE, "bytes": PAGE_BYTES}
        _, calls, count = source.scripts.call_replicated("read_remote_calls", replicas, shard=shard, **room)
        if not calls:
            break
        made = target.scripts.call_replicated("make_remote_calls", replicas, source=source.shard.number, calls=calls)
        source.scripts.call("end_remote_calls", shard=shard, answers=made.answers)
        if errors := [answer for _, answer in made.answers if answer.startswith("error ")]:
            raise StoreRefused(f"Redis at {target.connection.address} failed in a call from another shard: {errors[0]}")
        left = (count if left is None else left) - len(calls)


def targets_of(shards: Shards, source: Store) -> list[Store]:
    """The shards for which `source` has calls."""
    if shards.total == 1:
        return []
    with source.connection.reach() as client:
        return [shards[int(number)] for number in client.zrange(source.keys.remote_calls_due, 0, -1)]


def relay_all(shards: Shards) -> None:
    """Return once every call that was stored before is made."""
    for source in shards:
        for target in targets_of(shards, source):
            relay(source, target)
