"""An *SDK run* is one call of the SDK's `Runner.run`, with all its handoffs. It is one conversation of the toolkit."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agents import Agent, ModelProvider, RunContextWrapper, UserError

from runner.execution.toolkit import Conversation, Opening, conversation
from runner.integrations.openai_agents._options import Options


@dataclass(eq=False)
class SdkRun:
    agent: Agent[Any]
    options: Options
    input: object
    context: object
    session_id: str | None
    layer: int  # the `_layer` of the `_DurableRunner` that began this SDK run
    turn: int = 1
    tool_failed: bool = False  # with an error that ends the SDK run
    own_provider: ModelProvider | None = None  # made for this SDK run, which must close it
    copies: dict[int, tuple[Agent[Any], Agent[Any]]] = field(default_factory=dict)  # each agent and its copy, by id

    @property
    def name(self) -> str:
        return self.options.name or self.agent.name

    async def conversation(self) -> Conversation:
        return await conversation(self.name, self, self._opening)

    def _opening(self) -> Opening:
        agent = self.agent
        state = self.context.context if isinstance(self.context, RunContextWrapper) else self.context
        prompt = self.input, self.session_id, state, *getattr(state, "__dict__", {}).values()
        traits = agent.name, agent.instructions, getattr(agent.model, "model", agent.model)
        speaker = *(one for one in traits if isinstance(one, str)), getattr(agent.output_type, "__name__", None)
        return Opening(prompt, speaker, state)


current_sdk_run = ContextVar[SdkRun | None]("runner_openai_agents_sdk_run", default=None)


def require_sdk_run() -> SdkRun:
    if sdk_run := current_sdk_run.get():
        return sdk_run
    raise UserError(
        "A durable agent was reached in a way that Runner cannot journal. Apply durable() to the agent that is given "
        "to agents.Runner, and after any call of set_default_agent_runner."
    )
