"""A graph or a tool that runs inside a step is part of that step, under the rule of `toolkit.nesting`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from runner.execution.toolkit import failure, part_of_step, refuse_if_needs_step
from runner.integrations._declarations import METADATA_KEY
from runner.integrations.langgraph._declarations import declare, runs_between_steps
from runner.integrations.langgraph._guard import JOURNALED
from runner.integrations.langgraph._interrupts import interrupt_in_step_error
from runner.integrations.langgraph._tool_calls import ToolCall


def call_inside_step(
    tool: BaseTool, function: Callable[..., Any], call_id: str | None, kwargs: dict[str, Any]
) -> AbstractContextManager[None]:
    """Around a plain call of the tool's function."""
    if runs_between_steps(tool, function):
        return part_of_step(tool.name, None, lambda error: error)
    call = ToolCall(tool, function, call_id)
    call.check_arguments(kwargs)
    return part_of_step(tool.name, call.declaration, partial(_doubt_of, call))


def _doubt_of(call: ToolCall, error: BaseException) -> BaseException | None:
    """None for a handoff, and for the error by which a tool says that it has not done its work."""
    has_declined = isinstance(error, ToolException) and not call.may_have_written(error)
    return None if has_declined or isinstance(error, GraphBubbleUp) else error


class StepGuard(BaseCallbackHandler):
    """Watches a graph inside a step, whether or not that graph is durable."""

    run_inline = True

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **more: Any) -> None:
        """Refuse a tool that is not durable, if its metadata says that it must be a step. Its function is unseen."""
        metadata, name = more.get("metadata") or {}, serialized["name"]
        if (options := metadata.get(METADATA_KEY)) and isinstance(options, dict) and not metadata.get(JOURNALED):
            # Without the function, the options that name its arguments cannot be checked.
            deciding = {option: options[option] for option in options.keys() & {"effect", "approval"}}
            refuse_if_needs_step(name, declare(name, {"effect": "once", **deciding}, None))

    def on_chain_error(self, error: BaseException, **_: Any) -> None:
        if isinstance(error, GraphInterrupt):
            raise failure(interrupt_in_step_error())
