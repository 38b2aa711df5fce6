"""Sees each run of a graph begin and end.

Middleware, models and tools never see the graph around them. So importing the integration wraps `stream` and `astream`
of LangGraph's graphs, which every way to run one goes through. Outside a run, the wrappers only pass the call on.
It also wraps their constructor, to tell the harness the names of their steps.
"""

import copy
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing
from functools import wraps
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import merge_configs
from langgraph._internal._config import ensure_config
from langgraph.pregel import Pregel

from runner.execution.toolkit import InsideAStep, Opening, between_steps, declare_steps, failure, inside_step
from runner.execution.toolkit.graphs import begin_graph, begin_graph_async, id_of_graph
from runner.execution.toolkit.requests import Requests
from runner.integrations.langgraph._guard import AsyncGuard, Guard
from runner.integrations.langgraph._inside_steps import StepGuard
from runner.integrations.langgraph._interrupts import SCRATCHPAD, Inbox
from runner.integrations.langgraph._message_ids import with_stable_ids, without_ids
from runner.integrations.langgraph._settings import is_users, persona, tool_names, users_settings
from runner.integrations.langgraph._sites import CONFIG_KEY, DEFAULT_NAME, GraphRun, site_here

Graph = Pregel[Any, Any, Any, Any]

_CHECKPOINTER = "__pregel_checkpointer"


def watch_graphs() -> None:
    graphs: Any = Pregel
    graphs.stream = _in_a_run(graphs.stream, _stream)
    graphs.astream = _in_a_run(graphs.astream, _astream)
    graphs.__init__ = _declaring_steps(graphs.__init__)


def _in_a_run(stock: Callable[..., Any], journaled: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stock)
    def stream(graph: Graph, input: Any, config: Any = None, **options: Any) -> Any:
        if between_steps():
            return journaled(stock, _GraphCall(graph, input, config or {}, options))
        if inside_step():
            config = _config_inside_step(graph, config or {}, options)
        return stock(graph, input, config, **options)

    return stream


def _config_inside_step(graph: Graph, config: Any, options: dict[str, Any]) -> Any:
    """A config that fails the graph if it stops for a person, or the step would return a half-done state."""
    settings = ensure_config(graph.config, config)["configurable"]
    if _pauses(graph, options) and not _has_checkpointer(graph, settings):
        message = f"Graph {_name(graph)} has interrupt_before or interrupt_after, which would end its step half done."
        raise failure(InsideAStep(f"{message} Run it between steps, and call interrupt() in a node."))
    if SCRATCHPAD not in settings:
        config = _with_settings(config, {SCRATCHPAD: Inbox(lambda: None)})
    return _with_callback(config, StepGuard())


def _stream(stock: Callable[..., Any], call: "_GraphCall") -> Iterator[Any]:
    call.check()
    with closing(call.run(stock, begin_graph(call.agent, call.opening()), Guard())) as chunks:
        for chunk in chunks:
            if not call.must_wait:
                yield chunk
    if call.must_wait:
        call.requests.wait()


async def _astream(stock: Callable[..., Any], call: "_GraphCall") -> AsyncIterator[Any]:
    call.check()
    async with aclosing(call.run(stock, await begin_graph_async(call.agent, call.opening()), AsyncGuard())) as chunks:
        async for chunk in chunks:
            if not call.must_wait:
                yield chunk
    if call.must_wait:
        await call.requests.wait_async()


class _GraphCall:
    """One call that runs a graph, between steps."""

    def __init__(self, graph: Graph, input: Any, config: Any, options: dict[str, Any]) -> None:
        self._graph, self._input, self._config, self._options = graph, input, config, options
        self._settings = ensure_config(graph.config, config)["configurable"]  # with those of a node around the call
        self._outer: GraphRun | None = self._settings.get(CONFIG_KEY)
        self.agent = _name(graph)
        self.requests = self._outer.requests if self._outer else Requests()

    @property
    def must_wait(self) -> bool:
        """Whether this is the outermost graph, and a request to a person is unanswered.

        The caller then gets no more chunks, or it might leave at the interrupt and so complete the run.
        """
        return self._outer is None and bool(self.requests)

    def check(self) -> None:
        graph, options = self._graph, self._options
        if _has_checkpointer(graph, self._settings):
            problem = (
                "a checkpointer, whose state would outlive the attempt, so that a replay would skip or repeat work. "
                "The journal takes its place: leave it out, and pass earlier messages in the input"
            )
        elif _pauses(graph, options):
            problem = "interrupt_before or interrupt_after, which would end it half done. Call interrupt() in a node"
        elif graph.cache is not None:
            problem = "a cache, from which a replay would get other results than the first pass did. Leave it out"
        else:
            return
        raise failure(RuntimeError(f"Graph {self.agent} cannot be used in a run, since it has {problem}."))

    def opening(self) -> Opening:
        context, input = self._options.get("context"), without_ids(self._input)
        prompt = [*_leaves(input), context, *getattr(context, "__dict__", {}).values()]
        prompt += _leaves(users_settings(self._settings))
        own = {name: one for name, one in self._settings.items() if is_users(name) and isinstance(one, str | int)}
        owner = getattr(self._graph, "builder", self._graph)  # which the copies that `with_config` makes share
        return Opening(prompt, (*site_here(), own, persona(self._graph)), context, owner)

    def run(self, stock: Callable[..., Any], number: int, guard: Guard) -> Any:
        graph_run = GraphRun(self.agent, number, self.requests, self._outer.guard if self._outer else guard)
        config = _with_settings(self._config, {CONFIG_KEY: graph_run})
        if self._outer is None:
            config = _with_callback(_with_settings(config, {SCRATCHPAD: Inbox(guard.note_interrupt)}), guard)
        graph = copy.copy(self._graph)
        graph.channels = with_stable_ids(graph.channels, id_of_graph(self.agent, number))
        return stock(graph, self._input, config, **self._options)


def _leaves(value: Any) -> Iterator[Any]:
    """The value's parts. An opening leaves out what is not data, and one such part must not take the rest along."""
    if isinstance(value, dict):
        for key in sorted(value, key=str):
            yield key
            yield from _leaves(value[key])
    elif isinstance(value, list):
        for one in value:
            yield from _leaves(one)
    elif hasattr(value, "__dict__") and hasattr(value, "messages"):  # a state that is a model or a dataclass
        yield from _leaves(without_ids(vars(value)))
    else:
        yield value


def _has_checkpointer(graph: Graph, settings: dict[str, Any]) -> bool:
    return graph.checkpointer is not False and bool(settings.get(_CHECKPOINTER, graph.checkpointer))


def _pauses(graph: Graph, options: dict[str, Any]) -> bool:
    own = graph.interrupt_before_nodes or graph.interrupt_after_nodes
    return bool(own or options.get("interrupt_before") or options.get("interrupt_after"))


def _with_settings(config: Any, settings: dict[str, Any]) -> Any:
    return {**config, "configurable": {**config.get("configurable", {}), **settings}}


def _with_callback(config: Any, callback: BaseCallbackHandler) -> Any:
    merged = merge_configs({"callbacks": config.get("callbacks")}, {"callbacks": [callback]})
    return {**config, "callbacks": merged["callbacks"]}


def _name(graph: Graph) -> str:
    return graph.name if graph.name and graph.name != "LangGraph" else DEFAULT_NAME


def _declaring_steps(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def init(graph: Graph, *args: Any, **kwargs: Any) -> None:
        stock(graph, *args, **kwargs)
        declare_steps(graph, _step_names)

    return init


def _step_names(graph: Graph) -> list[str]:
    return [f"{_name(graph)}.model", *tool_names(graph)]
