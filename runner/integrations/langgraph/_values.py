"""Messages, commands and the objects in them, as JSON that gives them back exactly.

Plain JSON stays as it is. So a probe, a fallback, a stub and `dlq resolve` give what the tool itself would have.
"""

import math
from dataclasses import fields, is_dataclass
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.messages.base import TextAccessor
from langgraph.types import Command, Overwrite, Send

from runner.execution.toolkit.objects import class_name, load_object, loaded_class, store_object
from runner.integrations.langgraph._message_ids import has_drawn_id

_KIND = "langgraph_value"  # journals keep this name and those of the kinds


def pack(value: Any, call_id: str | None = None) -> Any:
    """Raises `InvalidInput` for what cannot come back exactly.

    A message that answers the call `call_id` is stored without its ids, since a keyed result may answer another call.
    """
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind is TextAccessor:  # what `message.text` gives
        return str(value)
    if kind is list:
        return [pack(one, call_id) for one in value]
    if kind is dict and _KIND not in value and all(type(key) is str for key in value):
        return {key: pack(one, call_id) for key, one in value.items()}
    if kind is dict:
        return {_KIND: "dict", "items": pack([list(item) for item in value.items()], call_id)}
    if kind is tuple:
        return {_KIND: "tuple", "items": pack(list(value), call_id)}
    if not isinstance(value, BaseMessage | Command | Overwrite | Send):
        return {_KIND: "object", "object": store_object(value)}
    parts = _parts(value)
    if answers := isinstance(value, ToolMessage) and value.tool_call_id == call_id:
        del parts["tool_call_id"]
        if has_drawn_id(value):
            del parts["id"]
    return {_KIND: "answer" if answers else "parts", "class": class_name(kind), "parts": pack(parts, call_id)}


def unpack(stored: Any, call_id: str | None = None) -> Any:
    if isinstance(stored, list):
        return [unpack(one, call_id) for one in stored]
    if not isinstance(stored, dict):
        return stored
    match stored.get(_KIND):
        case None:
            return {key: unpack(one, call_id) for key, one in stored.items()}
        case "dict":
            return dict(unpack(stored["items"], call_id))
        case "tuple":
            return tuple(unpack(stored["items"], call_id))
        case "object":
            return load_object(stored["object"])
    cls, parts = loaded_class(stored["class"]), unpack(stored["parts"], call_id)
    if not issubclass(cls, BaseMessage | Command | Overwrite | Send):
        raise TypeError(f"Class {stored['class']} is no message or command.")
    if stored[_KIND] == "answer":
        parts["tool_call_id"] = call_id or ""
    return cls(**parts)


def _parts(value: Any) -> dict[str, Any]:
    """The keyword arguments from which the value's class makes it again."""
    if isinstance(value, BaseMessage):
        return dict(value)
    names = [field.name for field in fields(value)] if is_dataclass(value) else value.__slots__
    return {name: getattr(value, name) for name in names}
