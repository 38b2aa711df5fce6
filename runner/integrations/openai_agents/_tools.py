"""The tool that the SDK is given in place of the user's. It asks for approval, and decides who hears of an error.

The SDK would hand any error or timeout to the model, which would hide a doubt, and would end its loop for an approval.
So the copy has those features turned off, and they are applied here, around the step.
"""

import copy
from dataclasses import dataclass
from typing import Any

import agents
from agents import AgentsException, FunctionTool, ToolOriginType, UserError
from agents.tool import maybe_invoke_function_tool_failure_error_function
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from persistence.errors import InvalidInput
from recovery.classify.categories import TRANSIENT
from recovery.classify.causes import classify
from recovery.errors import ApprovalDenied, NotApplied
from runner.execution.toolkit import (
    between_steps,
    declaration_of,
    inside_once_step,
    inside_step,
    part_of_step,
    refusal_inside_step,
)
from runner.integrations._declarations import hides_its_step
from runner.integrations.openai_agents._calls import KeyInUse, arguments_of, prepare_call, without_error_handler
from runner.integrations.openai_agents._declarations import function_of
from runner.integrations.openai_agents._mcp import origin_of
from runner.integrations.openai_agents._options import Options
from runner.integrations.openai_agents._sdk_runs import require_sdk_run

# The provider runs these within a model request, and they may run again with it.
_HOSTED_READS = (
    agents.CodeInterpreterTool,
    agents.FileSearchTool,
    agents.ImageGenerationTool,
    agents.ToolSearchTool,
    agents.WebSearchTool,
)


def journaled_tool(tool: agents.Tool, agent: str, options: Options) -> agents.Tool:
    if isinstance(tool, _HOSTED_READS):
        return tool
    if not isinstance(tool, FunctionTool):
        _refuse_unless_part_of_step(tool)
        return tool
    declared = options.tools.get(tool.qualified_name)
    if isinstance(invoker := tool.on_invoke_tool, _Invoker):
        if declared is None or declared is invoker.declared:
            return tool
        tool = invoker.tool  # durable() has been applied to `result.last_agent`
    if declared is None:
        _refuse_unguarded_namesake(tool, agent, options)
        if origin_of(tool) == ToolOriginType.AGENT_AS_TOOL or hides_its_step(function_of(tool)):
            declared = False
    own = without_error_handler(tool)
    own.on_invoke_tool, own.needs_approval = _Invoker(copy.copy(tool), declared), False
    if declared is not False:
        own.timeout_seconds = None
    return own


def is_once(tool: agents.Tool) -> bool:
    """Whether a tool from `journaled_tool` is a `once` step. It ignores `@step`, so ask only about MCP tools."""
    invoker = getattr(tool, "on_invoke_tool", None)
    if not isinstance(invoker, _Invoker) or invoker.declared is False:
        return False
    return bool((invoker.declared or {}).get("effect", "once") == "once")


def _refuse_unless_part_of_step(tool: agents.Tool) -> None:
    """For a tool that is no function tool. Only a `once` step around its agent keeps its calls from being repeated."""
    if not inside_once_step():
        raise UserError(
            f"Tool {tool.name} is a {type(tool).__name__}, whose calls Runner cannot make steps. "
            "Use a function tool, or an MCP server in mcp_servers."
        )
    if isinstance(tool, agents.HostedMCPTool):
        is_undecided = tool.tool_config.get("require_approval") != "never" and not tool.on_approval_request
    else:
        is_undecided = getattr(tool, "needs_approval", False) and not getattr(tool, "on_approval", None)
    if is_undecided:
        raise UserError(f"Tool {tool.name} needs approval, which no step can wait for. Use a function tool.")


def _refuse_unguarded_namesake(tool: FunctionTool, agent: str, options: Options) -> None:
    """Declarations do not pass from agent to agent, so a handoff would be a way around an approval or a key."""
    if (name := tool.qualified_name) in options.guarded_before and not declaration_of(function_of(tool)):
        raise UserError(
            f"Tool {name} of agent {agent} declares nothing, but the agent that leads to it gives a tool of that name "
            f"approval=, key= or undo=. Declare this one too, with durable({agent}, tools={{{name!r}: {{...}}}}). "
            "The options may be empty."
        )


@dataclass
class _Invoker:
    tool: FunctionTool
    declared: Any  # the options of `@step` if there are any, or False if the tool runs between steps

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        if not (between_steps() or inside_step()):
            raise UserError(f"Tool {self.tool.name} belongs to an agent's copy from a run. Use the original agent.")
        try:
            return await self._call(context, arguments)
        except ApprovalDenied as denial:  # the model gets the person's note, but not their name
            return f"The tool call was denied. {denial.note or ''}".strip()
        except KeyInUse as error:
            return str(error)
        except Exception as error:
            if self._is_for_model(error):
                told = await maybe_invoke_function_tool_failure_error_function(
                    function_tool=self.tool, context=context, error=error
                )
                if told is not None:
                    return told
            require_sdk_run().tool_failed = True
            raise

    async def _call(self, context: ToolContext[Any], arguments: str) -> Any:
        tool, name = self.tool, self.tool.qualified_name
        call = None if self.declared is False else await prepare_call(tool, self.declared or {}, context, arguments)
        approval = await evaluate_function_tool_approval(tool, context, arguments, context.tool_call_id)
        if inside_step():  # the agent runs inside a step, such as another agent's tool
            if approval.outcome != "invoke":
                raise refusal_inside_step(name, "needs approval")
            with part_of_step(name, call.declaration if call else None, _doubt_of):
                return await (call.perform() if call else self._run_as_own_code(context, arguments))

        conversation = await require_sdk_run().conversation()
        if approval.outcome != "invoke":
            shown = call.shown_arguments if call else arguments_of(tool, arguments)
            (denial,) = await conversation.approvals([(name, shown)])
            if denial:
                raise denial
        return await (conversation.call_tool(call) if call else self._run_as_own_code(context, arguments))

    async def _run_as_own_code(self, context: ToolContext[Any], arguments: str) -> Any:
        return await without_error_handler(self.tool).on_invoke_tool(context, arguments)

    def _is_for_model(self, error: Exception) -> bool:
        """An error that a retry or a fix may cure fails the attempt. A doubt is no `Exception`, and never gets here."""
        if isinstance(error, UserError | InvalidInput) or classify(error).category in TRANSIENT:
            return False
        return isinstance(error, AgentsException) or origin_of(self.tool) != ToolOriginType.AGENT_AS_TOOL


def _doubt_of(error: BaseException) -> BaseException | None:
    """A `NotApplied` with a transient cause ends the agent, and its other tools may have written by then."""
    return None if isinstance(error, NotApplied) and classify(error).category not in TRANSIENT else error
