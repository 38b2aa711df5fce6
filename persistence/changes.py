"""Sends an attempt's changes to its journal in scripts of a bounded size.

Changes ride on the next transition, which usually carries just one. But they pile up while Redis does not answer, or
while an agent only catches errors. Older ones then go ahead in batches, and the transition takes the last batch.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from persistence.model.encryption import Vault
from persistence.model.entries import Change, Lease
from persistence.model.events import detail
from persistence.model.payload import to_stored
from persistence.redis.scripts import Scripts

BATCH_CHANGES = 250
BATCH_CHARACTERS = 1024 * 1024

T = TypeVar("T")
Row = tuple[str, str, str, str, str]


def send_all_but_last_batch(scripts: Scripts, lease: Lease, changes: Sequence[Change]) -> list[Row]:
    """Returns the rows for the transition itself. A lost lease is not reported here: the transition will find it."""
    vault = scripts.vault(lease.run_id)
    if len(changes) < 2:
        return [as_row(vault, change) for change in changes]
    *backlog, last = in_batches(((row := as_row(vault, one)), len(row[2]), one.with_next) for one in changes)
    for rows in backlog:
        scripts.call("record_backlog_if_owner", run_id=lease.run_id, token=lease.token, changes=rows)
    return last


def as_row(vault: Vault, change: Change) -> Row:
    if change.kind == "put_back" and (taken := change.entry):
        return change.kind, change.field, f"{taken.finished_at}\n{to_stored(vault, taken.value)}", "", ""
    if change.kind == "tag" and change.entry:
        return change.kind, change.field, change.entry.value, "", ""
    entry = change.entry.encode(vault, compress=True) if change.entry else ""
    if not change.event:
        return change.kind, change.field, entry, "", ""
    event = dict(change.event)
    return change.kind, change.field, entry, event.pop("kind"), detail(vault, event)


def in_batches(items: Iterable[tuple[T, int, bool]]) -> Iterator[list[T]]:
    """Yields at least one batch, which may be empty.

    Each item comes with its size in characters, and whether it must be in one batch with the next item.
    """
    batch: list[T] = []
    characters, may_cut = 0, False
    for item, size, with_next in items:
        if may_cut and (len(batch) >= BATCH_CHANGES or characters >= BATCH_CHARACTERS):
            yield batch
            batch, characters = [], 0
        batch.append(item)
        characters, may_cut = characters + size, not with_next
    yield batch
