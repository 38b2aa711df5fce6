"""Reads a run's journal, fences and requests, in pages that are bounded in bytes however long the entries are."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from persistence.errors import CorruptRecord, StoreRefused, StoreUnavailable
from persistence.model.encryption import Vault
from persistence.model.entries import Entry, Fence
from persistence.model.pieces import PREFIX, Pieces
from persistence.model.records import Step
from persistence.queries.paging import PAGE_BYTES
from persistence.redis.connection import Connection
from persistence.redis.keys import Keys
from persistence.redis.scripts import Scripts


class StoredJournal(NamedTuple):
    entries: dict[str, Entry]  # by field
    fences: dict[str, Fence]  # by step key


class JournalQueries:
    def __init__(self, connection: Connection, keys: Keys, scripts: Scripts) -> None:
        self._connection = connection
        self._keys = keys
        self._scripts = scripts
        self._vault = scripts.vault

    def journal(self, run_id: str, *, values: bool = True) -> StoredJournal:
        """Without `values`, no step's result leaves Redis, and each entry's value is empty."""
        return decode_journal(self._vault(run_id), *self.journal_texts(run_id, values=values))

    def journal_texts(self, run_id: str, *, values: bool = True) -> tuple[dict[str, str], dict[str, str]]:
        """The entries and the fences, as they are stored."""
        # Fences first: a result that is reported in between then shows in both, never in neither.
        fences = self.scan(self._keys.fences + run_id)
        return self.scan(self._keys.journal + run_id, values=values), fences

    def fences(self, run_id: str, *, arguments: bool = True) -> dict[str, Fence]:
        """By step key. With `arguments`, those that are stored in a piece are fetched from the journal too."""
        texts = self.scan(self._keys.fences + run_id)
        fences = {key: Fence.decode(self._vault(run_id), text) for key, text in texts.items()}
        if not (arguments and any(fence.entry.piece for fence in fences.values())):
            return fences
        pieces = _pieces_in(self._vault(run_id), self.scan(self._keys.journal + run_id, values=False))
        return {key: Fence(pieces.attach(fence.entry), fence.token) for key, fence in fences.items()}

    def entry(self, run_id: str, field: str) -> Entry | None:
        """One entry. Arguments that are in a piece are not fetched."""
        return self._entry_in(self._keys.journal, run_id, field)

    def open_request(self, run_id: str, request_id: str) -> Entry | None:
        return self._entry_in(self._keys.requests, run_id, request_id)

    def kept_writes(self, run_id: str, step_keys: Sequence[str]) -> list[Entry]:
        """The entries of those of these keyed writes that an earlier generation made."""
        with self._connection.reach() as client:
            texts = client.hmget(self._keys.kept + run_id, step_keys)
        return [Entry.decode(self._vault(run_id), text) for text in texts if text]

    def output_marks(self, run_id: str) -> dict[str, str]:
        with suppress(StoreRefused):  # a damaged stream must not stop its run
            return self.scan(self._keys.output_marks + run_id)
        return {}

    def record_and_steps(self, run_id: str) -> tuple[dict[str, str], list[Step]]:
        """The run's record, and each entry and fence as a step, oldest first. No step's result is fetched."""
        fences, record = self._scan(self._keys.fences + run_id, values=False, record=self._keys.run + run_id)
        return record, self._steps(run_id, self._keys.journal + run_id, fences, _fence_state(record))

    def record_and_fences(self, run_id: str) -> tuple[dict[str, str], list[Step]]:
        """Like `record_and_steps`, with only the writes that are in flight or in doubt."""
        texts, record = self._scan(self._keys.fences + run_id, values=False, record=self._keys.run + run_id)
        fences = self.fences(run_id).values() if texts else ()
        return record, [fence.entry.but(state=_fence_state(record)).as_step() for fence in fences]

    def _steps(self, run_id: str, key: str, fences: Mapping[str, str] = {}, state: str = "") -> list[Step]:
        """The steps of the journal at `key`, and the fences in this `state`."""
        journal, vault = self.scan(key, values=False), self._vault(run_id)
        entries = [readable(vault, field, text) for field, text in journal.items() if not field.startswith(PREFIX)]
        entries += (readable(vault, field, text, state) for field, text in fences.items() if field not in journal)
        pieces = _pieces_in(vault, journal)
        if pieces.lacks(entry.piece for entry in entries if entry.piece):
            # A scan of a journal that grows can meet a new entry and miss its piece. The next scan has it.
            pieces = _pieces_in(vault, self.scan(key, values=False))
        steps = (pieces.attach(entry).as_step() for entry in entries)
        # A write that failed has two entries with one start, and a hash gives them in any order.
        return sorted(steps, key=lambda step: (step.started_at, step.finished_at is not None))

    def scan(self, key: str, *, values: bool = True) -> dict[str, str]:
        """A hash of stored entries, by field."""
        return self._scan(key, values=values)[0]

    def _entry_in(self, prefix: str, run_id: str, field: str) -> Entry | None:
        with self._connection.reach() as client:
            text = client.hget(prefix + run_id, field)
        return Entry.decode(self._vault(run_id), text) if text else None

    def _scan(self, key: str, *, values: bool, record: str = "") -> tuple[dict[str, str], dict[str, str]]:
        """Also gives the hash `record` as it was when the first page was read."""
        terms, server = {"key": key, "bytes": PAGE_BYTES, "values": values}, self._connection.present_server()
        first = page = self._scripts.call("scan_hash", cursor="0", record=record, **terms)
        texts = _as_dict(page.fields_and_texts)
        while page.cursor != "0":
            page = self._scripts.call("scan_hash", cursor=page.cursor, record="", **terms)
            texts |= _as_dict(page.fields_and_texts)
            if self._connection.present_server() != server:  # a cursor means nothing to another server
                raise StoreUnavailable(f"Redis at {self._connection.address} may have failed over during a read.")
        return texts, _as_dict(first.record)


def decode_journal(vault: Vault, journal: Mapping[str, str], fence_texts: Mapping[str, str]) -> StoredJournal:
    pieces = _pieces_in(vault, journal)
    entries = {
        field: pieces.attach(Entry.decode(vault, text))
        for field, text in journal.items()
        if not field.startswith(PREFIX)
    }
    standing = {key: Fence.decode(vault, text) for key, text in fence_texts.items() if key not in entries}
    fences = {key: Fence(pieces.attach(fence.entry), fence.token) for key, fence in standing.items()}
    return StoredJournal(entries, fences)


def readable(vault: Vault, field: str, text: str, fence_state: str = "") -> Entry:
    """The entry, or with `fence_state` that of the fence. One that is damaged has the state `unreadable`."""
    try:
        return Fence.decode(vault, text).entry.but(state=fence_state) if fence_state else Entry.decode(vault, text)
    except CorruptRecord:
        return Entry("?", field, "?", "unreadable", {}, "", (), 0)


def _fence_state(record: Mapping[str, str]) -> str:
    """A fence under a live lease is a write in flight."""
    return "started" if record.get("status") == "running" and "doubt_since" not in record else "in_doubt"


def _pieces_in(vault: Vault, journal: Mapping[str, str]) -> Pieces:
    pieces = Pieces()
    for field, text in journal.items():
        if field.startswith(PREFIX):
            with suppress(CorruptRecord):  # replay knows a call by its digest, so the run can do without
                pieces.add(Entry.decode(vault, text))
    return pieces


def _as_dict(flat: list[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
