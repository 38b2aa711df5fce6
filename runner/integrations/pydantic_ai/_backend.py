"""Turns each of pydantic-ai's durable operations into a step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from pydantic_ai import ModelResponse, RunContext, UserError
from pydantic_ai import durable_exec as engine
from pydantic_core import PydanticSerializationError

from runner.authoring.context import current_run
from runner.execution.toolkit import Conversation
from runner.integrations.pydantic_ai._conversations import conversation_of
from runner.integrations.pydantic_ai._declarations import runs_between_steps
from runner.integrations.pydantic_ai._tools import call_tool

Operation = engine.DurableOperation[Any, Any, Any]


class Backend(engine.DurableOperationBackend[dict[str, Any]]):
    def __init__(self, agent: str) -> None:
        self._agent = agent

    def bind(self, operation: Operation) -> "_Bound":
        return _Bound(self._agent, operation)

    def config_for_tool(self, operation: Operation, *, tool: Any, tool_name: str) -> dict[str, Any] | Literal[False]:
        return False if runs_between_steps(tool) else {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()

    def execution_attempt(self) -> int:
        return current_run().attempt


@dataclass
class _Bound(engine.BoundDurableOperation[Any, Any, Any]):
    agent: str
    _operation: Operation

    @property
    def operation(self) -> Operation:
        return self._operation

    async def __call__(self, params: Any, *, config: object = None) -> Any:
        ctx = params.ctx if hasattr(params, "ctx") else params.run_context
        conversation = await conversation_of(self.agent, ctx)
        match self.operation.operation_id:
            case engine.ToolsetCallToolId():
                stored = await call_tool(conversation, params, self._perform)
            case engine.EventStreamHandlerId():
                about = ctx.run_step, params.event.event_kind, getattr(params.event, "tool_call_id", None)
                return await conversation.notify(partial(self._perform, params), *about)
            case engine.ModelRequestId(streaming=streaming):
                # Streamed or not, the step is "model". So a plain request may replay a stream's wrapped response.
                stored = await self._read("model", conversation, ctx, params, conversation.service)
                stored = stored if streaming else stored.get("response", stored)
            case other:
                stored = await self._read(_name(other), conversation, ctx, params)
        return self.operation.result_codec.load(stored)

    async def _read(
        self, name: str, conversation: Conversation, ctx: RunContext[Any], params: Any, service: str | None = None
    ) -> Any:
        # The reads of parallel tool calls, and a capability's own concurrent reads, come in any order.
        plain = {key: value for key, value in getattr(params, "arguments", {}).items() if isinstance(value, str | int)}
        action, position = partial(self._perform, params), (ctx.tool_call_id, plain)
        return await conversation.read(name, action, turn=ctx.run_step, position=position, service=service)

    async def _perform(self, params: Any) -> Any:
        with engine.durable_unit_scope():
            result = await self.operation.handler(params)
        if isinstance(response := getattr(result, "response", result), ModelResponse):
            count_usage(response)
        try:
            return self.operation.result_codec.dump(result)
        except PydanticSerializationError as error:
            if isinstance(listing := self.operation.operation_id, engine.ToolsetGetToolsId):
                raise UserError(
                    f"The tools of toolset {listing.toolset_id} are journaled as JSON, so their metadata cannot hold "
                    "a function or an object. Set such options from outside, with SetToolMetadata."
                ) from error
            raise


def count_usage(response: ModelResponse) -> None:
    usage = response.usage
    current_run().add_usage(model_calls=1, input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)


def _name(operation: engine.DurableOperationId) -> str:
    """Journals keep these names, so they must not change."""
    return engine.JournalOperationNamer("").operation_name(operation).removeprefix("__").replace("__", ".")
