"""What a graph or a model is set up with, in terms that are the same in every pass."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from runner.integrations.langgraph._message_ids import without_ids

_IDS = "thread_id", "run_id"  # which apps draw afresh for each call, and which change no response


def is_users(name: str) -> bool:
    """Whether a key of `configurable` is the app's own, and not LangGraph's or Runner's."""
    return not name.startswith(("__", "checkpoint_"))


def users_settings(configurable: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of `configurable` through which an app may choose a model, its options or a prompt."""
    return {name: value for name, value in configurable.items() if is_users(name) and name not in _IDS}


def model_name(model: BaseChatModel) -> str:
    return str(getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__)


def tool_names(graph: Pregel[Any, Any, Any, Any]) -> list[str]:
    nodes = [node.bound for node in graph.nodes.values()]
    return [name for node in nodes if isinstance(node, ToolNode) for name in node.tools_by_name]


def persona(graph: Pregel[Any, Any, Any, Any]) -> list[Any]:
    """An agent's instructions, model and tools, which tell it from another of the same name."""
    captured = list(_captured_by(getattr(getattr(graph.nodes.get("model"), "bound", None), "func", None)))
    return [
        [str(without_ids(one.content)) for one in captured if isinstance(one, SystemMessage)],
        [model_name(one) for one in captured if isinstance(one, BaseChatModel)],
        sorted(tool_names(graph)),
    ]


def _captured_by(function: object) -> Iterator[object]:
    """`create_agent` keeps the system prompt and the model only in the closure of its node."""
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # the variable has no value yet
            yield cell.cell_contents
