"""Reads unfinished runs as their next owner would find them, without claiming them."""

from typing import NamedTuple

from persistence.model.encryption import Vault
from persistence.model.entries import Claim, Lease
from persistence.model.options import Flow, decode_tags
from persistence.model.records import RunSummary
from persistence.queries.journals import JournalQueries, StoredJournal, decode_journal
from persistence.queries.paging import ALL_SCORES, SUMMARY_FIELDS, record_of, summary_of, walk
from persistence.redis.keys import FORMAT_VERSION

UNFINISHED = ("waiting", "queued", "running", "dead")

_HISTORY = ("doubt_since", "accepted_at", "forgot_at", "failures", "format", "scheduled_at")
_FIELDS = (*SUMMARY_FIELDS, *_HISTORY, "input", "resuming", "undo_order")


class Listed(NamedTuple):
    id: str
    agent: str
    queue: str
    status: str


class Snapshot(NamedTuple):
    """A run, read in several calls. It is certainly of one moment if the next snapshot is equal to it."""

    vault: Vault
    record: dict[str, str]
    journal_texts: dict[str, str]
    fence_texts: dict[str, str]

    def summary(self) -> RunSummary:
        return RunSummary(**summary_of(self.vault, self.record))

    def journal(self) -> StoredJournal:
        return decode_journal(self.vault, self.journal_texts, self.fence_texts)

    def next_claim(self, at: int) -> Claim:
        """What a worker would get. Its lease owns nothing."""
        record = self.record
        number = {name: int(record.get(name, 0)) for name in ("attempt", *_HISTORY)}
        return Claim(
            Lease(self.vault.owner, ""),
            record["agent"],
            attempt=number["attempt"] + ("resuming" not in record),
            stored_input=record.get("input", ""),
            at=at,
            has_journal=bool(self.journal_texts or self.fence_texts),
            doubt_since=number["doubt_since"],
            divergence_accepted_at=number["accepted_at"],
            forgot_at=number["forgot_at"],
            failures=number["failures"],
            format=number["format"] or (1 if number["attempt"] else FORMAT_VERSION),  # format 1 did not store it
            undo_ordered="undo_order" in record,
            flow=Flow.decode(record.get("flow", "")),
            scheduled_at=number["scheduled_at"],
            tags=decode_tags(record.get("tags", "")),
        )


class UnfinishedRuns(JournalQueries):
    """Works on both formats."""

    def listed(self) -> list[Listed]:
        began, found = self._scripts.now(), dict[str, Listed]()
        # The second round finds the runs that meanwhile moved to a status whose index had been read already.
        for scores in ALL_SCORES, (str(began), "+inf"):
            for status in UNFINISHED:
                for row in walk(self._scripts, self._keys.status + status, ("agent", "queue"), scores, ascending=True):
                    found[row.id] = Listed(row.id, row.record.get("agent", ""), row.record.get("queue", ""), status)
        return list(found.values())

    def snapshot(self, run_id: str) -> Snapshot | None:
        """None if the run has finished, or is gone."""
        with self._connection.reach() as client:
            record = record_of(_FIELDS, client.hmget(self._keys.run + run_id, _FIELDS))
        if record.get("status") not in UNFINISHED:
            return None
        return Snapshot(self._vault(run_id), record, *self.journal_texts(run_id))
