"""Reads what runs put out: their streams, in pages of a bounded size, and their results."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from persistence.errors import RunNotFound
from persistence.model.encryption import Vault
from persistence.model.output import decode_item, gap_up_to
from persistence.model.payload import from_stored
from persistence.model.records import Status, StreamItem
from persistence.queries.paging import PAGE_BYTES, PAST_EVERY_ITEM
from persistence.redis.connection import Connection
from persistence.redis.keys import Keys
from persistence.redis.scripts import Scripts


class StoredPage(NamedTuple):
    """A page of a stream, and the run's status at that same moment. The status is None if there is no such run."""

    status: Status | None
    start: int  # how many items came before the page
    total: int  # the number of the stream's last item
    texts: list[str]

    @property
    def end(self) -> int:
        """The number of the page's last item."""
        return self.start + len(self.texts)

    def items(self, vault: Vault, after: int) -> list[StreamItem]:
        """For the reader that asked for what follows `after`. They begin with a gap if some of that is trimmed."""
        items = [decode_item(vault, number, text) for number, text in enumerate(self.texts, self.start + 1)]
        return [gap_up_to(self.start), *items] if self.start > after else items


class Pages(NamedTuple):
    pages: list[StoredPage]
    is_pushed: bool  # whether changes are published on the runs' channels; if not, readers must poll


def read_pages(scripts: Scripts, readers: Sequence[tuple[str, int | None]]) -> Pages:
    """Each reader is a run's id and the number of the last item that it has, or None if it wants only the status.

    The pages are in the readers' order, and end once the reply is full. Readers at one place share their page.
    """
    places = list(dict.fromkeys(readers))
    asked = [(run_id, PAST_EVERY_ITEM if after is None else after) for run_id, after in places]
    reply = scripts.call("read_output", bytes=PAGE_BYTES, readers=asked)
    found = {place: StoredPage(row[0] or None, *row[1:]) for place, row in zip(places, reply.pages, strict=False)}
    return Pages([found[reader] for reader in takewhile(found.__contains__, readers)], bool(reply.is_pushed))


def stored_result(connection: Connection, keys: Keys, vault: Vault) -> str:
    """A completed run's result, as JSON."""
    with connection.reach() as client:
        status, result = client.hmget(keys.run + vault.owner, ["status", "result"])
    if status is None:
        raise RunNotFound(vault.owner)
    return from_stored(vault, result or "null")
