"""What an integration of an agent framework is built on. Integrations import nothing else of `runner.execution`.

A framework runs a loop: ask the model, call the tools that it chose, and ask again. One such loop is a `Conversation`,
and an integration routes what the loop does through it:

    if between_steps():  # else the framework is to behave as it does without Runner
        talk = await conversation(agent_name, frameworks_run_id, lambda: Opening(...))
        response = await talk.read("model", ask_model, turn=turn, service=service_at(base_url))
        denials = await talk.approvals([(tool_name, arguments)])
        result = await talk.call_tool(MyTool(...))

Results are JSON. `Stop` is the base of the signals that suspend or end an attempt, which the framework must let pass.
`InsideAStep` is raised if a tool, which is a step, calls a write or a wait. Where a whole agent runs inside a step,
the integration puts `part_of_step` around each of its tool calls.

A framework that runs graphs also imports the modules `graphs`, `requests`, `retries` and `objects`.
"""

from runner.execution.borrowed_threads import tidying_threads
from runner.execution.event_loop import in_background
from runner.execution.place import InsideAStep
from runner.execution.scoped import scoped
from runner.execution.signals import Stop
from runner.execution.step_names import declare_steps
from runner.execution.toolkit.context import (
    between_steps,
    inside_once_step,
    inside_step,
    run_sync,
    service_at,
    stable_uuid,
)
from runner.execution.toolkit.conversations import Conversation, conversation
from runner.execution.toolkit.failures import failure, let_calls_end
from runner.execution.toolkit.nesting import part_of_step, refusal_inside_step, refuse_if_needs_step
from runner.execution.toolkit.numbering import Opening
from runner.execution.toolkit.schemas import schema_problem
from runner.execution.toolkit.tools import Declaration, Tool, declaration_of

__all__ = [
    "Conversation",
    "Declaration",
    "InsideAStep",
    "Opening",
    "Stop",
    "Tool",
    "between_steps",
    "conversation",
    "declaration_of",
    "declare_steps",
    "failure",
    "in_background",
    "inside_once_step",
    "inside_step",
    "let_calls_end",
    "part_of_step",
    "refusal_inside_step",
    "refuse_if_needs_step",
    "run_sync",
    "schema_problem",
    "scoped",
    "service_at",
    "stable_uuid",
    "tidying_threads",
]
