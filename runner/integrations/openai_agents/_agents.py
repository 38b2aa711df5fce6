"""Copies of the user's agents. The originals are never changed, so that other code can go on using them.

`durable` makes a copy that is only marked. In a run, each SDK run makes its own copy of every agent that it can reach,
with the model, tools, MCP servers and handoffs replaced by ones that are journaled.
"""

import copy
import functools
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from agents import Agent, Handoff, RunContextWrapper, Tool, UserError
from agents.sandbox import SandboxAgent

from runner.execution.toolkit import between_steps, inside_step
from runner.integrations.openai_agents._mcp import (
    has_changing_tools,
    journaled_server,
    refuse_prefetched,
    refuse_retries,
)
from runner.integrations.openai_agents._models import journaled_model
from runner.integrations.openai_agents._options import Options, tool_names
from runner.integrations.openai_agents._sdk_runs import current_sdk_run, require_sdk_run
from runner.integrations.openai_agents._tools import is_once, journaled_tool

A = TypeVar("A", bound=Agent[Any])


class Durable(Agent[Any]):
    """Marks an agent as durable. It is mixed into the class of each copy of a user's agent."""

    _runner_options: Options

    def __init__(self, *args: Any, _runner_options: Options, **kwargs: Any) -> None:
        """Called by `dataclasses.replace`, and so by `clone`."""
        self._runner_options = _runner_options
        super().__init__(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "model" and self._is_running():  # as when a hook chooses another model
            value = journaled_model(value)
        super().__setattr__(name, value)

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """The SDK calls this before each model request, so it also meets what a hook has added to the agent."""
        if not (between_steps() or inside_step()):
            return await super().get_all_tools(run_context)
        require_sdk_run()
        is_clone = between_steps() and not self._is_running()  # inside a step, the SDK's sandbox runs a clone
        if is_clone or any(_journaled_handoff(one) is not one for one in self.handoffs):
            raise UserError(f"The handoffs of agent {self.name} changed while it ran. Use handoff(is_enabled=).")
        self.mcp_servers = [journaled_server(one) for one in self.mcp_servers]
        enabled = await super().get_all_tools(run_context)
        self._refuse_unmatched(tool_names([*self.tools, *enabled]))
        tools = [journaled_tool(one, self.name, self._runner_options) for one in enabled]
        refuse_retries(self.mcp_servers, filter(is_once, tools))
        return tools

    def _refuse_unmatched(self, names: set[str]) -> None:
        """A misspelt name would leave the tool that was meant without its approval or its key."""
        unmatched = self._runner_options.unmatched - names
        if unmatched and not any(map(has_changing_tools, self.mcp_servers)):
            raise UserError(
                f"Agent {self.name} has no tool {', '.join(sorted(unmatched))}, which durable(tools=) declares. "
                f"Its tools are: {', '.join(sorted(names)) or 'none'}. For a tool of another agent, apply durable() "
                "to that agent."
            )

    def _is_running(self) -> bool:
        sdk_run = current_sdk_run.get()
        return sdk_run is not None and id(self) in sdk_run.copies and sdk_run.copies[id(self)][1] is self


def options_of(agent: Agent[Any]) -> Options:
    return agent._runner_options if isinstance(agent, Durable) else Options()


def marked_copy(agent: A, options: Options) -> A:
    marked = copy.copy(agent)
    if not isinstance(marked, Durable):
        marked.__class__ = _durable_class(cast(type, type(agent)))
    vars(marked)["_runner_options"] = options
    return marked


@functools.cache
def _durable_class(base: type) -> Any:
    """The options are a field of the class, since `dataclasses.replace` passes on nothing else."""
    options = field(kw_only=True, repr=False, compare=False)
    namespace = {"__annotations__": {"_runner_options": Options}, "_runner_options": options}
    return dataclass(init=False, repr=False, eq=False)(type(base.__name__, (Durable, base), namespace))


def journaled_copy(agent: Agent[Any]) -> Agent[Any]:
    """The current SDK run's copy of the agent, made on first use."""
    sdk_run = require_sdk_run()
    if id(agent) in (copies := sdk_run.copies):
        return copies[id(agent)][1]
    options = options_of(agent).reached_from(sdk_run.options)
    # The copy may become `result.last_agent`, and begin the next SDK run.
    options = replace(options, emit_text=options.emit_text or sdk_run.options.emit_text)
    own = marked_copy(agent, options)
    copies[id(agent)] = copies[id(own)] = agent, own  # before the handoffs, which may lead back to this agent
    own.model = journaled_model(agent.model)
    own.handoffs = [_journaled_handoff(one) for one in agent.handoffs]
    if between_steps() and isinstance(agent, SandboxAgent):
        raise UserError(f"Agent {agent.name} has a sandbox, whose commands each replay would run again.")
    refuse_prefetched(agent.tools)
    own.tools = [journaled_tool(one, agent.name, options) for one in agent.tools]
    return own


def _journaled_handoff(handoff: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | Handoff[Any, Any]:
    if isinstance(handoff, Agent):
        return journaled_copy(handoff)
    if isinstance(handoff.on_invoke_handoff, _HandOver):
        return handoff
    own = copy.copy(handoff)
    own.on_invoke_handoff = _HandOver(handoff)
    return own


@dataclass
class _HandOver:
    handoff: Handoff[Any, Any]

    async def __call__(self, context: RunContextWrapper[Any], arguments: str) -> Any:
        target = await self.handoff.on_invoke_handoff(context, arguments)
        return journaled_copy(target) if current_sdk_run.get() else target
