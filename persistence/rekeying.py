"""Rewrites stored data under the first encryption key, beside workers and clients that go on working.

Each text is replaced only if it is still as it was read. A run stops needing its old keys once all its texts are
replaced, and nothing has happened to it meanwhile. So the work can be interrupted and repeated at any point.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from functools import partial
from typing import NamedTuple

from persistence.changes import in_batches
from persistence.erasure import scrub_some
from persistence.errors import CorruptRecord, MissingKey
from persistence.model.encryption import NOBODY, Vault
from persistence.model.events import reseal_object, reseal_rest
from persistence.queries.events import PAGE_EVENTS
from persistence.queries.journals import JournalQueries
from persistence.queries.paging import PAGE_BYTES, PAST_EVERY_ITEM
from persistence.redis.keys import Keys
from persistence.redis.scripts import Scripts, Verdict

Reseal = Callable[[Vault, str, str], str]
"""Takes a field or a place in a list, and the text there. Gives that text under the first key."""


class Rekeyed(Enum):
    UNCHANGED = "unchanged"
    REWRITTEN = "rewritten"
    BUSY = "busy"  # the run is running, or a text changed meanwhile, so the rekey must be tried again


class _Holder(NamedTuple):
    """A hash or a list that has users' data."""

    key: str
    reseal: Reseal
    is_list: bool = False
    counter: str = ""  # the record's field that counts its bytes


class Rekeying:
    """A damaged text is left as it is. So is one whose key is not there, and that key's id is added to `lacking`."""

    def __init__(self, keys: Keys, scripts: Scripts, queries: JournalQueries) -> None:
        self._keys = keys
        self._scripts = scripts
        self._queries = queries

    def run(self, run_id: str, lacking: set[str]) -> Rekeyed:
        holders = self._holders_of(run_id)
        found = self._scripts.call("survey_texts", run_id=run_id, names=[holder.key for holder in holders])
        if found.verdict is Verdict.MISSING:
            return Rekeyed.UNCHANGED
        # A run that needs a missing key is left alone, or it would need the first key too, which may be a wrong one.
        # In any other run only notes can be under a missing key, and no worker needs those.
        if needed := set(found.sealed.split()).difference(self._scripts.keyring.ids):
            lacking |= needed
            return Rekeyed.UNCHANGED
        holders = [holder for holder in holders if holder.key in found.existing]
        holders += (_Holder(key, _reseal_entry) for key in found.earlier_journals)
        outcomes = {self._rewrite(self._scripts.vault(run_id), holder, lacking, run_id) for holder in holders}
        if Rekeyed.BUSY in outcomes:
            return Rekeyed.BUSY
        if outcomes == {Rekeyed.UNCHANGED} and found.sealed == self._scripts.keyring.ids[0]:
            return Rekeyed.UNCHANGED
        verdict = self._scripts.call("finish_rekey_if_unchanged", run_id=run_id, events=found.events).verdict
        return Rekeyed.BUSY if verdict is Verdict.REFUSED else Rekeyed.REWRITTEN

    def schedule(self, name: str, lacking: set[str]) -> Rekeyed:
        return self._rewrite(
            self._scripts.vault(name), _Holder(self._keys.schedule + name, _reseal_record_field), lacking
        )

    def pauses(self, lacking: set[str]) -> Rekeyed:
        return self._rewrite(self._scripts.vault(NOBODY), _Holder(self._keys.pauses, _reseal_pause), lacking)

    def events(self, lacking: set[str]) -> Rekeyed:
        """Rewrite the events that the stream of all events has whole: those of no run, of removals, and of format 1."""
        vault, position, outcome = self._scripts.vault(NOBODY), "0-0", Rekeyed.UNCHANGED
        while rows := self._scripts.call("read_events", after=position, most=PAGE_EVENTS, bytes=PAGE_BYTES).rows:
            rewrites = []
            for position, _, _, old, is_outline, _ in rows:
                with _skipping_unreadable(lacking):
                    if not is_outline and (new := reseal_object(vault, old)) != old:
                        rewrites.append((position, new))
            if rewrites:
                self._scripts.call("rewrite_events", rewrites=rewrites)
                outcome = Rekeyed.REWRITTEN
        while scrub_some(self._scripts, attended=True):
            pass
        return outcome

    def _holders_of(self, run_id: str) -> list[_Holder]:
        keys = self._keys
        return [
            _Holder(keys.run + run_id, _reseal_record_field),
            *(_Holder(prefix + run_id, _reseal_entry) for prefix in (keys.journal, keys.requests, keys.kept)),
            _Holder(keys.fences + run_id, _reseal_fence),
            _Holder(keys.mailbox + run_id, _reseal_after_first_line, counter="unread_bytes"),
            _Holder(keys.endings + run_id, _reseal_ending),
            _Holder(keys.history + run_id, _reseal_event, is_list=True),
            _Holder(keys.output + run_id, _reseal_stream_item, is_list=True, counter="output_bytes"),
            _Holder(keys.generations + run_id, _reseal_after_first_line, is_list=True),
        ]

    def _rewrite(self, vault: Vault, holder: _Holder, lacking: set[str], run_id: str = "") -> Rekeyed:
        terms = {"run_id": run_id, "key": holder.key, "is_list": holder.is_list, "counter": holder.counter}
        replace, outcome = partial(self._scripts.call, "replace_texts_if_at_rest", **terms), Rekeyed.UNCHANGED
        for batch in filter(None, in_batches(self._replacements(vault, holder, lacking))):
            if replace(replacements=batch).verdict in (Verdict.REFUSED, Verdict.STALE):
                return Rekeyed.BUSY
            outcome = Rekeyed.REWRITTEN
        return outcome

    def _replacements(
        self, vault: Vault, holder: _Holder, lacking: set[str]
    ) -> Iterator[tuple[tuple[str, str, str], int, bool]]:
        """Each text to replace, with where it is and its new form, in the shape that `in_batches` takes."""
        for at, old in self._items(holder.key) if holder.is_list else self._queries.scan(holder.key).items():
            with _skipping_unreadable(lacking):
                if (new := holder.reseal(vault, at, old)) != old:
                    yield (at, old, new), len(old) + len(new), False

    def _items(self, key: str) -> Iterator[tuple[str, str]]:
        """A list's items, last first: trimming moves items down, which would hide some from a walk upwards."""
        before = PAST_EVERY_ITEM
        while before > 0:
            page = self._scripts.call("read_list_backwards", key=key, before=before, bytes=PAGE_BYTES)
            yield from ((str(page.last_place - back), text) for back, text in enumerate(page.items))
            before = page.last_place + 1 - len(page.items)


@contextmanager
def _skipping_unreadable(lacking: set[str]) -> Iterator[None]:
    try:
        yield
    except MissingKey as error:
        lacking.add(error.key_id)
    except CorruptRecord:
        pass


def _reseal_record_field(vault: Vault, field: str, text: str) -> str:
    if field in ("input", "result", "traceback"):
        return vault.reseal(text)
    if field == "failure" or field.startswith("cause:"):
        return reseal_object(vault, text)
    outline, _, rest = text.partition("\n")
    return f"{outline}\n{reseal_rest(vault, rest)}" if field == "undo_order" and rest else text


def _reseal_entry(vault: Vault, _: str, text: str) -> str:
    return "\n".join(map(vault.reseal, text.split("\n", 1)))


def _reseal_fence(vault: Vault, step_key: str, text: str) -> str:
    token, _, entry = text.partition(" ")
    return f"{token} {_reseal_entry(vault, step_key, entry)}"


def _reseal_after_first_line(vault: Vault, _: str, text: str) -> str:
    first_line, line_break, rest = text.partition("\n")
    return first_line + line_break + vault.reseal(rest)


def _reseal_ending(vault: Vault, child_id: str, text: str) -> str:
    status, _, rest = text.partition("\n")
    return f"{status}\n{_reseal_after_first_line(Vault(child_id, vault.keyring), child_id, rest)}"


def _reseal_event(vault: Vault, _: str, text: str) -> str:
    return reseal_object(vault, text)


def _reseal_stream_item(vault: Vault, place: str, text: str) -> str:
    return _reseal_after_first_line(vault, place, text) if text.startswith("value ") else text


def _reseal_pause(vault: Vault, _: str, text: str) -> str:
    since, space, audit = text.partition(" ")
    return since + space + reseal_object(vault, audit) if space else text
