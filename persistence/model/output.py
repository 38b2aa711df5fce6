"""A run's stream as it is stored: a list of items, of which the oldest may have been trimmed.

An item's cursor is its number since the run began, so a reader can tell that it has missed some. Beside the list, a
hash of marks tells the next pass what has been emitted. A mark is stored in the same script as its item.
"""

import json
from typing import NamedTuple

from persistence.errors import CorruptRecord
from persistence.model.encryption import Vault
from persistence.model.payload import from_stored, to_stored
from persistence.model.records import StreamItem


class Outgoing(NamedTuple):
    """An item on its way to the store. It sets `mark` to `mark_value`, or with no value drops it."""

    text: str
    mark: str = ""
    mark_value: str = ""

    @property
    def origin(self) -> str:
        """The first word of the mark. Of marks with one origin, a later one can stand for those before it."""
        return self.mark.partition(" ")[0]


def encode_item(vault: Vault, kind: str, step_key: str | None = None, value: str = "null") -> str:
    """`value` is JSON. Only a `value` item has users' data."""
    return f"{kind} {step_key or ''}\n{to_stored(vault, value) if kind == 'value' else value}"


def decode_item(vault: Vault, number: int, text: str) -> StreamItem:
    header, _, value = text.partition("\n")
    kind, _, step_key = header.partition(" ")
    try:
        return StreamItem(str(number), kind, json.loads(from_stored(vault, value)), step_key or None)
    except (ValueError, CorruptRecord):
        return gap_up_to(number)


def gap_up_to(number: int) -> StreamItem:
    return StreamItem(str(number), "gap", None, None)
