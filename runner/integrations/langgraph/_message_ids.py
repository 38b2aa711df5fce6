"""LangChain and `add_messages` draw random ids for messages. In a run, an id must be the same in every pass.

Otherwise a write that takes the graph's messages would have other arguments on each replay.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.channels import BinaryOperatorAggregate
from langgraph.graph.message import add_messages


def with_stable_ids(channels: Mapping[str, Any], seed: str) -> dict[str, Any]:
    """A graph's channels, with new ones in place of those that `add_messages` reduces."""
    return {
        name: BinaryOperatorAggregate(channel.typ, _Reducer(channel.operator, f"{seed} {name}"))
        if type(channel) is BinaryOperatorAggregate and _adds_messages(channel.operator)
        else channel
        for name, channel in channels.items()
    }


def has_drawn_id(message: BaseMessage) -> bool:
    """Whether the message has no id, or a random one that LangChain drew, and not one that the app chose."""
    return not message.id or "id" not in message.model_fields_set


def stable_id(*parts: object) -> str:
    return str(uuid5(NAMESPACE_OID, repr(parts)))


def without_ids(value: Any) -> Any:
    """A value as a digest should see it: without the ids that LangChain draws for messages and their blocks."""
    if isinstance(value, BaseMessage):
        calls = [[call["name"], call["args"]] for call in getattr(value, "tool_calls", ())]
        return [value.type, without_ids(value.content), calls]
    if isinstance(value, list | tuple):
        return [without_ids(one) for one in value]
    if isinstance(value, dict):
        return {key: without_ids(one) for key, one in value.items() if key != "id" or not str(one).startswith("lc_")}
    return value


def _adds_messages(operator: object) -> bool:
    return operator is add_messages or (
        isinstance(operator, partial) and getattr(operator.func, "__name__", "") == "add_messages"
    )


class _Reducer:
    """`add_messages`, given messages whose drawn ids have been replaced.

    LangGraph also reduces a node's update on trial, to decide the edges that follow. So the messages are copied, and
    only an id that is in the list counts as given.
    """

    def __init__(self, add: Callable[[Any, Any], Any], seed: str) -> None:
        self._add, self._seed = add, seed
        self._drawn: dict[str | None, str | None] = {}  # each random id, by the stable id that has replaced it

    def __call__(self, left: Any, right: Any) -> Any:
        left = self._identified(left, self._seed, {})
        given = {drawn: one.id for one in left if (drawn := self._drawn.get(one.id))}
        # An id is made from the one before it, so none is used again after older messages have been removed.
        return self._add(left, self._identified(right, f"{self._seed} {len(left)} {left and left[-1].id}", given))

    def _identified(self, messages: Any, seed: str, given: dict[str, str | None]) -> list[BaseMessage]:
        identified = convert_to_messages(messages if isinstance(messages, list) else [messages])
        for index, message in enumerate(identified):
            if id := given.get(message.id or ""):  # the message replaces or removes an earlier one
                identified[index] = message.model_copy(update={"id": id})
            elif has_drawn_id(message):
                self._drawn[id := stable_id(seed, index)] = message.id
                identified[index] = message.model_copy(update={"id": id})
        return identified
