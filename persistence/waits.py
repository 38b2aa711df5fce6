"""Opens and ends the waits of a run, of whatever kind.

The open waits are in the run's `requests` hash. Whatever ends a wait is delivered to the field of the journal
that has the wait's id. So an outcome is never copied or taken out, every replay finds it, and one that comes
before its wait opens is found by the suspension. Clients of format 1 deliver in the same way.

A suspension sends only what has changed, and the number of waits that should then be open. A delivery closes its wait,
so a lower number in the store shows that one came while the attempt ran, without a look at any other wait.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from persistence.changes import Row, as_row, in_batches
from persistence.model.encryption import Vault
from persistence.model.entries import Change, Entry, Lease, compact
from persistence.model.events import detail
from persistence.model.output import encode_item
from persistence.model.waits import Suspension, asked_field, traits_of
from persistence.queries.journals import JournalQueries
from persistence.redis.keys import Keys
from persistence.redis.scripts import Scripts, Verdict


class _Item(NamedTuple):
    change: Row | None
    wait: tuple[str, str] | None  # an id, and the wait to open or "" to close it


class Waits:
    def __init__(self, keys: Keys, scripts: Scripts, queries: JournalQueries) -> None:
        self._queries = queries
        self._keys = keys
        self._scripts = scripts

    def suspend(self, lease: Lease, receipt: str, suspension: Suspension) -> Verdict:
        """The run is queued instead, if one of the waits has ended already."""
        changes = suspension.changes
        if suspension.open_ids is not None:
            verdict = self._send(lease, receipt, suspension.waits, changes, suspension.open_ids, looked=False)
            if verdict is not Verdict.STALE:
                return verdict
            changes = ()
        open_ids = self._queries.scan(self._keys.requests + lease.run_id, values=False)
        return self._send(lease, receipt, suspension.waits, changes, open_ids, looked=True)

    def deliver(self, run_id: str, outcome: Entry, audit: dict[str, Any]) -> tuple[Verdict, str]:
        """End an open wait. `outcome` is the wait with a new state, a value and a receipt.

        Also returns what stood in the way of a refusal: the run's status, or "expired".
        """
        vault = self._scripts.vault(run_id)
        reply = self._scripts.call(
            "deliver_if_open",
            run_id=run_id,
            id=outcome.step_key,
            deadline=outcome.deadline or 0,
            outcome=outcome.encode(vault),
            event=f"request_{outcome.state}",
            detail=detail(vault, {"request": outcome.step_key, "step": outcome.name, **audit}),
        )
        # An outcome holds its own receipt, so that one whose reply was lost is recognised after the run has moved on.
        stored = reply.verdict is Verdict.REFUSED and self._queries.entry(run_id, outcome.step_key)
        if stored and stored.receipt == outcome.receipt:
            return Verdict.OK, ""
        return reply.verdict, reply.status or ""

    def _send(
        self,
        lease: Lease,
        receipt: str,
        waits: Sequence[Entry],
        changes: Sequence[Change],
        open_ids: Collection[str],
        *,
        looked: bool,
    ) -> Verdict:
        """`looked` says that `open_ids` were just read from the store. Without it, outdated ones give STALE."""

        def call(script: str, part: list[_Item], **more: Any) -> Verdict:
            owner = {"run_id": lease.run_id, "token": lease.token, "receipt": receipt, "part": next(numbers)}
            rows = {
                "changes": [one.change for one in part if one.change],
                "waits": [one.wait for one in part if one.wait],
            }
            return Verdict(self._scripts.call(script, **owner, **rows, **more).verdict)

        numbers, vault = count(1), self._scripts.vault(lease.run_id)
        *earlier, last = in_batches(_items(vault, waits, changes, open_ids))
        for part in earlier:
            if (verdict := call("change_waits_if_owner", part)) is not Verdict.OK:
                return verdict
        return call("suspend_if_owner", last, looked=looked, **_summary(vault, waits))


def _items(
    vault: Vault, waits: Sequence[Entry], changes: Sequence[Change], open_ids: Collection[str]
) -> Iterator[tuple[_Item, int, bool]]:
    """Items for `in_batches`. Changes come first, but a wait's own note and event go with the wait."""
    wanted = {wait.step_key: wait for wait in waits}
    moves = {wait_id: "" for wait_id in open_ids if wait_id not in wanted}
    moves |= {wait_id: wait.encode(vault, whole=True) for wait_id, wait in wanted.items() if wait_id not in open_ids}
    notes: dict[str, Row | None] = dict.fromkeys(map(asked_field, moves))
    for change in changes:
        row = as_row(vault, change)
        if change.field in notes:
            notes[change.field] = row
        else:
            yield _Item(row, None), len(row[2]), change.with_next
    for wait_id, text in moves.items():
        yield _Item(notes[asked_field(wait_id)], (wait_id, text)), len(text), False


def _summary(vault: Vault, waits: Sequence[Entry]) -> dict[str, Any]:
    """What the store needs to know of all the waits together."""
    traits, kinds = list(map(traits_of, waits)), {"for": sorted({wait.effect for wait in waits})}
    return {
        "expected": len(waits),
        "deadline": min((wait.deadline for wait in waits if wait.deadline), default=0),
        "asked_at": min((wait.started_at for wait, one in zip(waits, traits, strict=True) if one.in_inbox), default=0),
        "gates": sorted({one.gate for one in traits if one.gate}),
        "topics": sorted({one.topic for one in traits if one.topic}),
        "detail": detail(vault, kinds),
        "notice": encode_item(vault, "waiting", value=compact(kinds)),
    }
