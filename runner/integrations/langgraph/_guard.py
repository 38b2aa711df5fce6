"""Callbacks that watch a graph in a run, and stop it before it does what a replay would repeat or skip."""

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from runner.execution.toolkit import between_steps, failure, let_calls_end
from runner.execution.toolkit.retries import end_visit
from runner.integrations._declarations import METADATA_KEY
from runner.integrations.langgraph._sites import graph_here

JOURNALED = "runner_journaled"  # in the metadata of a tool whose function has become a step, or part of one

_ORDER = "In create_agent, add RunnerDurability() as the last middleware."


class Guard(BaseCallbackHandler):
    run_inline = True  # in the caller's own task or thread

    def __init__(self) -> None:
        self._interrupted: set[tuple[str, str]] = set()  # each node's namespace, and its name
        self._nodes: dict[UUID, tuple[str, str]] = {}  # the running nodes, by LangChain's run id

    def note_interrupt(self) -> None:
        self._interrupted.add(_node((var_child_runnable_config.get() or {}).get("metadata", {})))

    def on_chain_start(self, *_: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **more: Any) -> None:
        if metadata and (node := _node(metadata))[1] == more.get("name") and node not in self._nodes.copy().values():
            self._nodes[run_id] = node

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        if not (node := self._nodes.pop(run_id, None)):
            return
        end_visit(node[0])
        # A subgraph's namespace begins with that of the node that runs it.
        if any(namespace.startswith(node[0]) for namespace, _ in self._interrupted.copy()):
            message = f"Node {node[1]} went on after interrupt(), which nobody has answered."
            raise failure(RuntimeError(f"{message} GraphInterrupt is an Exception, so let it pass your handlers."))

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> Any:
        self._node_failed(run_id, error)

    def _node_failed(self, run_id: UUID, error: BaseException) -> bool:
        """Returns whether the chain that has ended with `error` is a node."""
        node = self._nodes.pop(run_id, None)
        if node and isinstance(error, GraphInterrupt) and not self._interrupted and between_steps():
            message = f"Node {node[1]} raised {type(error).__name__}, which would end the graph half done."
            raise failure(RuntimeError(f"{message} Call interrupt(), which asks in the inbox."))
        return node is not None

    def on_chat_model_start(self, serialized: dict[str, Any], *_: Any, **more: Any) -> None:
        _refuse("A model", more, f"Use durable(model), also for a middleware's own model. {_ORDER}")

    def on_llm_start(self, serialized: dict[str, Any], *_: Any, **more: Any) -> None:
        _refuse("A model", more, "Call it in a step, or use durable() on a chat model.")

    def on_retriever_start(self, serialized: dict[str, Any], *_: Any, **more: Any) -> None:
        _refuse("A retriever", more, "Call it in a step or a tool.")

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **more: Any) -> None:
        metadata = more.get("metadata") or {}
        if not metadata.get(JOURNALED) and metadata.get(METADATA_KEY) is not False:
            _refuse(f"Tool {serialized.get('name')}", more, f"Use durable(tool). {_ORDER}")


class AsyncGuard(Guard):
    """On an event loop, LangGraph cancels the nodes beside one that fails. On threads, it waits for them."""

    async def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if self._node_failed(run_id, error) and isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            await let_calls_end()


def keep_guard_among_callbacks() -> None:
    """A call's own `callbacks` replace those of its node, but LangChain adds what a hook gives to every call."""
    hook: Any = _GuardHere()
    register_configure_hook(hook, inheritable=True)


class _GuardHere:
    """Stands in for the context variable that LangChain's hook expects."""

    def get(self) -> BaseCallbackHandler | None:
        return graph.guard if (graph := graph_here()) else None


def _node(metadata: dict[str, Any]) -> tuple[str, str]:
    return metadata.get("langgraph_checkpoint_ns", ""), metadata.get("langgraph_node", "")


def _refuse(what: str, event: dict[str, Any], remedy: str) -> None:
    if between_steps():
        _, node = _node(event.get("metadata") or {})
        raise failure(
            RuntimeError(f"{what} in node {node} is not journaled, so each replay would call it again. {remedy}")
        )
