"""What a run's owner does to other runs, which may be in other shards.

A spawn or a send to another shard is journaled together with its remote call. If that call is refused, the entry is
taken back. So the step does not return before the answer, and no attempt reads a journal that still awaits one.
"""

from collections.abc import Sequence
from contextlib import suppress

from persistence.children import Ending, NewChild, Spawned, why_refused
from persistence.errors import Conflict, RunNotFound
from persistence.mailboxes import Posting
from persistence.model.entries import Change, Lease
from persistence.redis.scripts import Verdict
from persistence.shards.relay import relay
from persistence.shards.shards import Shards

ANCESTORS_CHECKED = 100


def spawn(shards: Shards, lease: Lease, child: NewChild, changes: Sequence[Change]) -> Spawned:
    store = shards.of_run(lease.run_id)
    if shards.total > 1 and child.where.options.flow.concurrency_key:
        _refuse_key_of_ancestor(shards, lease.run_id, child)
    while (spawned := store.children.spawn(lease, child, changes)).verdict is Verdict.PENDING:
        relay(store, shards.of_run(child.id))
    return spawned


def send(shards: Shards, lease: Lease, posting: Posting, changes: Sequence[Change]) -> Verdict:
    store = shards.of_run(lease.run_id)
    while (verdict := store.mailboxes.send_from(lease, posting, changes)) is Verdict.PENDING:
        relay(store, shards.of_run(posting.to))
    return verdict


def finish_remote_steps(shards: Shards, run_id: str) -> None:
    """Get the answers that an earlier attempt did not live to see."""
    if shards.total == 1:
        return
    store = shards.of_run(run_id)
    with store.connection.reach() as client:
        states = client.hvals(store.keys.remote_steps + run_id)
    for number in {int(state) for state in states if state.isdecimal()}:
        relay(store, shards[number])


def ending_of(shards: Shards, run_id: str, child_id: str) -> Ending | None:
    """None while the child is unsettled, has a write in doubt, or is about to be redriven."""
    own, of_child = shards.of_run(run_id), shards.of_run(child_id)
    if (ending := own.children.ending(run_id, child_id)) is None or ending.status != "gone" or own is of_child:
        return ending
    relay(own, of_child)  # a redrive may be on its way
    if (ending := of_child.children.ending(run_id, child_id)) is None or ending.status != "gone":
        return ending
    relay(of_child, own)  # the child may have expired, and its ending be on its way
    return own.children.ending(run_id, child_id)


def _refuse_key_of_ancestor(shards: Shards, run_id: str, child: NewChild) -> None:
    """The script that spawns sees only the ancestors in its own shard."""
    flow, ancestor_id = child.where.options.flow, run_id
    with suppress(RunNotFound):
        for _ in range(ANCESTORS_CHECKED):
            run = shards.of_run(ancestor_id).queries.summary(ancestor_id)
            if (run.tenant, run.concurrency_key) == (flow.tenant, flow.concurrency_key) and not run.finished_at:
                raise Conflict(why_refused(child, "concurrency_key", run.id))
            if not run.parent:
                return
            ancestor_id = run.parent
