"""The payload boundary, where users' data becomes stored text and back.

`encode` makes JSON of a value, and refuses what is over the limits. `to_stored` gives a text the form that it has in
Redis, and `from_stored` takes that off again. Every input, result, journal entry, request, answer, failure and
traceback passes through those two with its run's vault, and is compressed and encrypted there.
"""

import binascii
import json
import zlib
from typing import Any

from persistence.errors import CorruptRecord, InvalidInput
from persistence.model.encryption import SEALED, Vault

MAX_BYTES = 8 * 1024 * 1024
MAX_NESTING = 100

COMPRESS_FROM_CHARACTERS = 4096  # below this, zlib's time is not worth the bytes that it saves
MAX_INFLATED_BYTES = 8 * MAX_BYTES  # leaves room for JSON's escapes

_COMPRESSED = "\x01z"  # no JSON starts so
_WORTHWHILE = 0.55  # the largest deflated share of the size that pays, since base64 then adds a third

_UNSTORABLE = ("NaN", "Infinity", "\\ud")  # the last begins a surrogate, which may be alone


def _as_pydantic_writes(value: object) -> Any:
    """For models, dates and the like."""
    from pydantic_core import to_jsonable_python  # imported late, to keep it out of the supervisor

    return to_jsonable_python(value, by_alias=True)


_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_pydantic_writes)


def encode(value: object, what: str) -> str:
    """Return `value` as JSON, or raise `InvalidInput` with a message that starts with `what`."""
    try:
        text = repr(value) if type(value) is int else _encoder.encode(value)  # spares building an encoder
        size = len(text.encode())
    except RecursionError:
        raise too_deep(what) from None
    except (TypeError, ValueError) as error:
        reason = "NaN and Infinity are not JSON" if "Out of range float" in str(error) else error
        raise InvalidInput(f"{what} cannot be stored as JSON: {reason}.") from None
    if size > MAX_BYTES:
        raise too_large(what)
    if text.count("[") + text.count("{") > MAX_NESTING and _nests_too_deep(json.loads(text)):
        raise too_deep(what)
    return text


def check(value: object, as_ascii: str, what: str) -> None:
    """Like `encode`, and quicker, for a value of JSON's own types whose JSON in ASCII is at hand."""
    if len(as_ascii) > MAX_BYTES or any(map(as_ascii.__contains__, _UNSTORABLE)):
        encode(value, what)
    elif len(as_ascii) > 2 * MAX_NESTING and _nests_too_deep(value):
        raise too_deep(what)


def parse(text: str, what: str) -> Any:
    """Read JSON that a person or another program wrote. The limits, and NaN, are for `encode` to refuse."""
    try:
        return json.loads(text)
    except RecursionError:
        raise too_deep(what) from None
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.rstrip() else ""
        raise InvalidInput(f"{what} is not valid JSON: {error.msg} ({line}column {error.colno}).") from None
    except ValueError as error:
        raise InvalidInput(f"{what} is not valid JSON: {error}.") from None


def to_stored(vault: Vault, text: str, *, compress: bool = False) -> str:
    """The stored form of a text of the vault's run. Do not `compress` what a process of format 1 may read."""
    if text.startswith((_COMPRESSED, SEALED)):  # it would be mistaken for a stored form
        text = _as_text(zlib.compress(text.encode(), 1))
    elif compress and len(text) >= COMPRESS_FROM_CHARACTERS and (deflated := _deflate(text.encode())):
        text = _as_text(deflated)
    return vault.keyring.seal(vault.owner, text)


def from_stored(vault: Vault, stored: str) -> str:
    stored = vault.keyring.open(vault.owner, stored)
    if not stored.startswith(_COMPRESSED):
        return stored
    try:
        inflater = zlib.decompressobj()
        inflated = inflater.decompress(binascii.a2b_base64(stored[len(_COMPRESSED) :]), MAX_INFLATED_BYTES)
        if inflater.eof:
            return inflated.decode()
    except (zlib.error, ValueError):
        pass
    raise CorruptRecord(f"Run {vault.owner} has compressed data that is damaged, or too large.")


def _deflate(data: bytes) -> bytes | None:
    """None unless compressing pays. Long data is sampled first, since zlib is slowest on what does not shrink."""
    if len(data) >= MAX_INFLATED_BYTES:
        return None
    middle = len(data) // 2
    if middle > 4 * COMPRESS_FROM_CHARACTERS and not _deflate(data[middle : middle + COMPRESS_FROM_CHARACTERS]):
        return None
    deflated = zlib.compress(data, 1)
    return deflated if len(deflated) <= len(data) * _WORTHWHILE else None


def _as_text(deflated: bytes) -> str:
    return _COMPRESSED + binascii.b2a_base64(deflated, newline=False).decode()


def too_deep(what: str) -> InvalidInput:
    return InvalidInput(f"{what} is nested deeper than the limit of {MAX_NESTING} levels.")


def too_large(what: str) -> InvalidInput:
    return InvalidInput(f"{what} is over the limit of 8 MiB. Keep large data elsewhere and pass a reference to it.")


def _nests_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True
