"""The capability that users add to an agent."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    AgentRunResult,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    FunctionToolset,
    ModelMessage,
    ModelResponse,
    RunContext,
    ToolDenied,
    ToolsetTool,
    UserError,
    WrapperToolset,
)
from pydantic_ai import durable_exec as engine
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import AbstractCapability, ModelFallback
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.tools import AgentDepsT

from recovery.errors import ApprovalDenied
from runner.execution.toolkit import (
    Stop,
    between_steps,
    declare_steps,
    inside_step,
    refusal_inside_step,
    run_sync,
    service_at,
    stable_uuid,
)
from runner.integrations._declarations import METADATA_KEY
from runner.integrations.pydantic_ai._backend import Backend, count_usage
from runner.integrations.pydantic_ai._conversations import conversation_of
from runner.integrations.pydantic_ai._declarations import runs_between_steps
from runner.integrations.pydantic_ai._nesting import InsideStepToolset
from runner.integrations.pydantic_ai._streaming import emitting_text
from runner.integrations.pydantic_ai._tools import current_tool_call


class RunnerDurability(engine.BaseDurabilityCapability[AgentDepsT]):
    """Inside a run, makes the agent's model requests and tool calls steps. Outside one it changes nothing.

    Args:
        name: Names the agent's steps in the journal. By default the agent's name, or else "agent".
        models: Other model instances that a run may choose, by an id for each.
        event_stream_handler: Gets the model's events as they arrive, and those of the tools.
        emit_text: Streams the model's text to `Client.stream`.
    """

    engine_spec = engine.DurabilityEngineSpec(
        engine_name="Runner",
        durable_unit_noun="step",
        durable_container_noun="run",
        codec=engine.JSON_CODEC,
        tool_config_key=METADATA_KEY,
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        control_flow_error_types=(Stop,),
    )

    def __init__(
        self,
        *,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        name: str | None = None,
        emit_text: bool = False,
    ) -> None:
        handler = emitting_text(event_stream_handler) if emit_text else event_stream_handler
        super().__init__(models=models, event_stream_handler=handler, name=name)
        self._streams_only_in_a_run = emit_text and event_stream_handler is None

    @property
    def has_wrap_run_event_stream(self) -> bool:
        if self._streams_only_in_a_run:
            return between_steps() or inside_step()
        return super().has_wrap_run_event_stream

    @property
    def in_durable_context(self) -> bool:
        return between_steps()

    def get_durable_operation_backend(self) -> Backend:
        return Backend(self.name)

    def for_agent(self, agent: AbstractAgent[AgentDepsT, Any]) -> AbstractCapability[AgentDepsT]:
        named = copy.copy(self)
        named.name = self.name or agent.name or "agent"
        declare_steps(agent, functools.partial(_step_names, named.name))
        vars(agent)["run_sync"] = _on_shared_loop(agent)
        return super(RunnerDurability, named).for_agent(agent)

    def get_default_run_id(self) -> str | None:
        return stable_uuid("pydantic_ai_run", self.name)

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return engine.conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def get_wrapper_toolset(self, toolset: AbstractToolset[AgentDepsT]) -> AbstractToolset[AgentDepsT] | None:
        toolset = super().get_wrapper_toolset(toolset) or toolset
        if inside_step():
            return InsideStepToolset(toolset)
        # `visit_and_replace` skips the toolsets whose calls have become steps, so only the others are wrapped.
        return toolset.visit_and_replace(_refusing_unjournaled_tools) if self.in_durable_context else toolset

    async def before_run(self, ctx: RunContext[AgentDepsT]) -> None:
        await super().before_run(ctx)
        if between_steps():
            await conversation_of(self.name, ctx)

    async def prepare_model_request(
        self, ctx: RunContext[AgentDepsT], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if between_steps():
            conversation = await conversation_of(self.name, ctx)
            conversation.service = _service(ctx, request_context.model)
        return await super().prepare_model_request(ctx, request_context)

    async def after_model_request(
        self, ctx: RunContext[AgentDepsT], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if inside_step():  # the agent runs inside a step, such as another agent's tool
            count_usage(response)
        elif self.in_durable_context:
            _date_requests([*ctx.messages, response], ctx.run_id)
        return response

    async def after_run(self, ctx: RunContext[AgentDepsT], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        if self.in_durable_context:
            _date_requests(result.all_messages(), ctx.run_id)
        return await super().after_run(ctx, result=result)

    async def wrap_tool_execute(self, ctx: RunContext[AgentDepsT], **call: Any) -> Any:
        reset = current_tool_call.set(call["call"])
        try:
            return await super().wrap_tool_execute(ctx, **call)
        except ApprovalDenied as denial:  # of a step with approval=
            return _denied(denial)
        finally:
            current_tool_call.reset(reset)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[AgentDepsT], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        if inside_step() and requests.approvals:
            raise refusal_inside_step(requests.approvals[0].tool_name, "needs approval")
        if not between_steps():
            return None
        conversation, calls = await conversation_of(self.name, ctx), requests.approvals
        denials = await conversation.approvals(
            (call.tool_name, requests.validated_args.get(call.tool_call_id) or call.args_as_dict()) for call in calls
        )
        results = DeferredToolResults()
        for call, denial in zip(calls, denials, strict=True):
            results.approvals[call.tool_call_id] = _denied(denial) if denial else True
        return results


def _date_requests(messages: list[ModelMessage], run_id: str | None) -> None:
    """Give each request of a conversation the time of its response, which is journaled, and not that of this pass.

    The last request, which answers an output tool, has no response. It gets the time of the one before it.
    """
    time = next((one.timestamp for one in reversed(messages) if isinstance(one, ModelResponse)), None)
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            time = message.timestamp
        elif time and message.run_id == run_id:
            for dated in (message, *message.parts):
                if hasattr(dated, "timestamp"):
                    dated.timestamp = time


def _denied(denial: ApprovalDenied) -> ToolDenied:
    """The model gets the person's note, but not their name."""
    return ToolDenied(f"{ToolDenied().message} {denial.note or ''}".strip())


def _service(ctx: RunContext[Any], model: Model) -> str | None:
    """None for a model with a fallback, which a run that waits for a circuit would never reach."""
    capabilities: list[AbstractCapability[Any]] = []
    if ctx.root_capability:
        ctx.root_capability.apply(capabilities.append)
    if model.system.startswith("fallback:") or any(isinstance(one, ModelFallback) for one in capabilities):
        return None
    return service_at(model.base_url) or model.system


def _on_shared_loop(agent: AbstractAgent[Any, Any]) -> Callable[..., Any]:
    """The stock `run_sync` makes a loop for each thread, but the model's connections belong to the first of them."""
    stock = agent.run_sync

    @functools.wraps(stock)
    def shared(*args: Any, **kwargs: Any) -> Any:
        return run_sync(lambda: agent.run(*args, **kwargs), lambda: stock(*args, **kwargs))

    return shared


def _step_names(name: str, agent: AbstractAgent[Any, Any]) -> list[str] | None:
    """None if a toolset names its tools only when it is asked in a run, as an MCP server does."""
    names = [f"{name}.model"]
    for toolset in agent.toolsets:
        if not isinstance(toolset, FunctionToolset):
            return None
        names += toolset.tools
    return names


def _refusing_unjournaled_tools(toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
    return toolset if isinstance(toolset, ExternalToolset) else _Unjournaled(toolset)


class _Unjournaled(WrapperToolset[Any]):
    """A toolset of a class that pydantic-ai makes no operations for. Each replay would call its tools again."""

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not (runs_between_steps(tool) or tool.tool_def.durable is False):
            raise UserError(
                f"Tool {name} cannot be a step, since its toolset is a {type(self.wrapped).__name__}. "
                "Give it to the agent as DynamicToolset(lambda ctx: toolset, id=...)."
            )
        return await super().call_tool(name, tool_args, ctx, tool)
