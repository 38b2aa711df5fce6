"""Routes a tool's function through a step.

The step is the function alone. LangChain checks the arguments before it and makes the message after it, in every pass.
So arguments that do not fit go back to the model, and never put a write in doubt.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import AsyncCallbackManagerForToolRun
from langchain_core.messages import ToolMessage
from langchain_core.runnables.config import run_in_executor, var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool, Tool

from runner.execution.toolkit import between_steps, failure, inside_step
from runner.execution.toolkit.graphs import id_of_graph
from runner.execution.toolkit.retries import one_try_of
from runner.integrations.langgraph._declarations import runs_between_steps
from runner.integrations.langgraph._guard import JOURNALED
from runner.integrations.langgraph._inside_steps import call_inside_step
from runner.integrations.langgraph._interrupts import own_scratchpad
from runner.integrations.langgraph._message_ids import has_drawn_id, stable_id
from runner.integrations.langgraph._sites import graph_here, site_here
from runner.integrations.langgraph._tool_calls import ToolCall, error_handler
from runner.integrations.langgraph._views import original_of, own_class, view_of

if TYPE_CHECKING:
    _Base = BaseTool
else:
    _Base = object


def durable_tool(tool: BaseTool) -> BaseTool:
    cls = own_class(tool)
    for method in ("invoke", "ainvoke", "run", "arun"):
        if all(getattr(cls, method) is not getattr(stock, method) for stock in (BaseTool, StructuredTool, Tool)):
            message = f"Tool {tool.name} cannot be a step, since its class overrides {method}()."
            raise failure(TypeError(f"{message} Put its work in _run(), or call it from a @tool function."))
    return view_of(tool, _DurableTool)


class _DurableTool(_Base):
    async def ainvoke(self, *args: Any, **kwargs: Any) -> Any:
        """Skip `StructuredTool.ainvoke`, which sends a tool with no coroutine to a thread and never calls `arun`."""
        return await (BaseTool.ainvoke(self, *args, **kwargs) if between_steps() else super().ainvoke(*args, **kwargs))

    def run(self, *args: Any, **kwargs: Any) -> Any:
        with _one_try(self, call_id := kwargs.get("tool_call_id")):
            return _identified(_for_call(original_of(self), call_id).run(*args, **kwargs))

    async def arun(self, *args: Any, **kwargs: Any) -> Any:
        with _one_try(self, call_id := kwargs.get("tool_call_id")):
            return _identified(await _for_call(original_of(self), call_id).arun(*args, **kwargs))


def _one_try(tool: BaseTool, call_id: str | None) -> AbstractContextManager[None]:
    """Middleware retries a model's call under the same id, in the same visit to the node."""
    visit = (var_child_runnable_config.get() or {}).get("metadata", {}).get("langgraph_checkpoint_ns")
    return one_try_of(visit, (tool.name, call_id)) if visit and call_id else nullcontext()


def _identified(output: Any) -> Any:
    """A tool's message gets its lasting id at once, since LangGraph streams it before it adds it to the state."""
    if isinstance(output, ToolMessage) and has_drawn_id(output) and between_steps() and graph_here():
        site = site_here(output.tool_call_id)
        output.id = stable_id(id_of_graph(site.agent, site.conversation), site, output.tool_call_id)
    return output


def _for_call(tool: BaseTool, call_id: str | None) -> BaseTool:
    """In a run, a copy of the tool whose functions are steps, or parts of the step around the caller."""
    if not (between_steps() or inside_step()):
        return tool
    cls = type(tool)
    if cls._run in (StructuredTool._run, Tool._run) and cls._arun in (StructuredTool._arun, Tool._arun):
        names, plain, awaited = ("func", "coroutine"), vars(tool)["func"], vars(tool)["coroutine"]
    else:
        names, plain, awaited = ("_run", "_arun"), tool._run, None if cls._arun is BaseTool._arun else tool._arun
    copy = tool.model_copy(update={"metadata": {**(tool.metadata or {}), JOURNALED: True}})
    copy.handle_tool_error = error_handler(tool)
    if plain:
        vars(copy)[names[0]] = _blocking(tool, plain, call_id)
    if awaited or between_steps():
        vars(copy)[names[1]] = _awaiting(tool, awaited or plain, call_id, on_thread=awaited is None)
    return copy


def _blocking(tool: BaseTool, function: Callable[..., Any], call_id: str | None) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if inside_step():
            with call_inside_step(tool, function, call_id, kwargs):
                return function(*args, **kwargs)
        if not runs_between_steps(tool, function):
            return ToolCall.of(tool, function, call_id, args, kwargs).result()
        with own_scratchpad():
            return function(*args, **kwargs)

    return call


def _awaiting(tool: BaseTool, function: Callable[..., Any], call_id: str | None, on_thread: bool) -> Callable[..., Any]:
    """A plain function gets its thread inside the step, so that the call keeps its turn among the graph's tasks."""

    @wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        if inside_step():
            with call_inside_step(tool, function, call_id, kwargs):
                return await function(*args, **kwargs)
        if on_thread and isinstance(manager := kwargs.get("run_manager"), AsyncCallbackManagerForToolRun):
            kwargs["run_manager"] = manager.get_sync()
        if not runs_between_steps(tool, function):
            return await ToolCall.of(tool, function, call_id, args, kwargs).result_async(on_thread)
        bound = partial(function, *args, **kwargs)  # `run_in_executor` cannot pass on an argument named `func`
        with own_scratchpad():
            return await (run_in_executor(None, bound) if on_thread else bound())

    return call
