"""Events and failures as they are stored: an outline that anyone can read, and then what the outline leaves out.

Users' data is kept only under its run's keys. So a run's history has each event whole, and the stream of all events has
an outline: the same fields, with all but names, categories and numbers left empty. A client of format 1 reads the
outline as it is, and expects every field to be there. Encryption too covers what the outline leaves out.
"""

import json
from collections.abc import Mapping
from typing import Any

from persistence.errors import CorruptRecord, MissingKey
from persistence.model.encryption import SEALED, Vault
from persistence.model.entries import compact
from persistence.model.records import Event, Failure

LONGEST_OUTLINED_NAME = 200

# The fields that an outline shows: names cut short, plain ones whole, those that Lua adds, and failures without their
# messages. Any other field counts as users' data, so that a new kind of event is private until it is listed here.
_NAME_FIELDS = {"by", "event_name", "request", "service", "step", "step_key"}
_PLAIN_FIELDS = {"applied", "fan_out_index", "for", "outcome", "reason", "request_kind", "retry_in"}
_SCRIPT_FIELDS = {
    "at",
    "attempt",
    "child",
    "count",
    "generation",
    "in_doubt",
    "kept",
    "kept_at",
    "kind",
    "parent",
    "resolved_as",
    "worker",
}
_FAILURE_FIELDS = {"caught_exception", "cause"}

_SHARED = "*"  # before a sealed part that is bound to no run, since one script gives it to many


def detail(vault: Vault, fields: Mapping[str, Any]) -> str:
    """The rest of a JSON object, which Lua's `emit` appends to an event's kind and time.

    The outline comes first. If it leaves anything out, a line break follows, and then those fields again with their
    values. JSON takes the break for a space, and Python's parser keeps the last value of a name.
    """
    outline = {name: _outline(name, value) for name, value in fields.items()}
    left_out = {name: value for name, value in fields.items() if value != outline[name]}
    return f"{_members(outline)}\n{_seal_rest(vault, _members(left_out))}" if left_out else _members(outline)


def decode_event(vault: Vault, agent: str, text: str) -> Event:
    """Without its key, an event is its outline, and its field `unreadable` says why."""
    return Event.decode(vault.owner, agent, opened(vault, text))


def encode_failure(vault: Vault, failure: Failure) -> str:
    whole = failure.to_dict()
    return _sealed_failure(vault, whole) if vault.keyring.ids else json.dumps(whole)


def decode_failure(vault: Vault, text: str) -> Failure:
    """Without its key, a failure has its category and type, and a message that says why it has no more."""
    return Failure.decode(opened(vault, text, why_in="message"))


def encode_audit(vault: Vault, audit: Mapping[str, Any]) -> str:
    """Who did something and why, as a JSON object that `opened` reads."""
    return f"{{{detail(vault, audit)[1:]}}}"


def whole_object(vault: Vault, text: str) -> str:
    """A stored event, failure or audit as JSON, with its sealed part opened."""
    if SEALED not in text:
        return text
    outline, _, rest = text.removesuffix("}").partition("\n")
    return f"{outline}{_open_rest(vault, rest)}}}"


def opened(vault: Vault, text: str, why_in: str = "unreadable") -> str:
    """Like `whole_object`. If the sealed part does not open, the outline's field `why_in` says why."""
    try:
        return whole_object(vault, text)
    except (MissingKey, CorruptRecord) as error:
        return text.partition("\n")[0] + _members({why_in: str(error)}) + "}"


def reseal_object(vault: Vault, text: str) -> str:
    """An event, a failure or an audit, under the first key."""
    outline, line_break, rest = text.removesuffix("}").partition("\n")
    if line_break:
        return f"{outline}\n{reseal_rest(vault, rest)}}}"
    try:  # a failure, or an event of format 1, has no outline yet
        fields = dict(json.loads(text))
    except (ValueError, TypeError):
        return text
    if "chain" in fields:
        return _sealed_failure(vault, fields)
    own = {name: fields.pop(name) for name in list(fields) if name in _SCRIPT_FIELDS}
    rest = detail(vault, fields)
    return f"{{{(_members(own) + rest)[1:]}}}" if "\n" in rest else text


def reseal_rest(vault: Vault, rest: str) -> str:
    """What follows an outline's line break, under the first key."""
    return rest if vault.keyring.is_current(rest.removeprefix(_SHARED)) else _seal_rest(vault, _open_rest(vault, rest))


def outline_of_failure(failure: Mapping[str, Any]) -> dict[str, Any]:
    return {"category": failure.get("category"), "message": "", "type": failure.get("type"), "chain": []}


def _sealed_failure(vault: Vault, failure: dict[str, Any]) -> str:
    return f"{compact(outline_of_failure(failure))[:-1]}\n{_seal_rest(vault, _members(failure))}}}"


def _seal_rest(vault: Vault, members: str) -> str:
    return vault.seal(members) if vault.owner or not vault.keyring.ids else _SHARED + vault.seal(members)


def _open_rest(vault: Vault, rest: str) -> str:
    return vault.shared.open(rest.removeprefix(_SHARED)) if rest.startswith(_SHARED) else vault.open(rest)


def _outline(name: str, value: Any) -> Any:
    if name in _PLAIN_FIELDS:
        return value
    if name in _NAME_FIELDS and isinstance(value, str):
        return value[:LONGEST_OUTLINED_NAME]
    if name in _FAILURE_FIELDS and isinstance(value, Mapping):
        return outline_of_failure(value)
    return next((kind() for kind in (str, list, dict) if isinstance(value, kind)), None)


def _members(fields: dict[str, Any]) -> str:
    return f",{compact(fields)[1:-1]}" if fields else ""
