"""One run of a framework's agent loop, whose model requests, tool calls and approvals are journaled."""

from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

from persistence.errors import Conflict
from persistence.model import payload
from recovery.errors import ApprovalDenied
from runner.execution.caller import check_caller, require_place
from runner.execution.calls import pipeline
from runner.execution.calls.identify import identify
from runner.execution.definition import StepDefinition
from runner.execution.in_flight import run_shielded
from runner.execution.marks import NO_ORIGIN
from runner.execution.modes import AWAITING
from runner.execution.place import Place, place_between_steps
from runner.execution.saga import redo_if_undone
from runner.execution.toolkit.failures import let_calls_end
from runner.execution.toolkit.numbering import Opening, number_of, remember
from runner.execution.toolkit.tools import Tool, step_of
from runner.execution.waits.approval import Approval


class Conversation:
    """Get one from `conversation`. Journals keep the names and positions that its methods are given."""

    def __init__(self, place: Place, agent: str, number: int) -> None:
        self.service: str | None = None  # an integration may keep the model's service here until it calls `read`
        self._place, self._agent, self._number = place, agent, number

    async def read(
        self,
        name: str,
        action: Callable[[], Awaitable[Any]],
        *,
        turn: int,
        position: Iterable[object] = (),
        service: str | None = None,
    ) -> Any:
        """Make `action`, such as a model request, the read step `<agent>.<name>`.

        The call is identified by its turn, and not by the messages, which hold clocks and prompts. `position` tells
        apart concurrent calls of one turn.
        """
        check_caller(self._place)

        async def read(conversation: int, turn: int) -> Any:
            return await action()

        step = StepDefinition(read, f"{self._agent}.{name}", "read", NO_ORIGIN, service=service)
        call = identify(step, self._place, (self._number, turn), {}, *position)
        result = await pipeline.run_async(call)
        redo_if_undone(call.step_key)  # the model may have seen the result of a write
        return result

    async def call_tool(self, tool: Tool) -> Any:
        """Make a tool call a step, with the effect and the options that the tool has declared."""
        check_caller(place := self._place)
        step = step_of(tool)
        if not step.key:  # with a key, the origin keeps apart two steps that share a name by accident
            # The position identifies the call. What the function has captured may have changed since the first pass.
            step = replace(step, origin=NO_ORIGIN)
        call = identify(step, place, tool.args, tool.kwargs, tool.name, self._agent, self._number)
        try:
            return await pipeline.run_async(call)
        except Exception as error:
            if isinstance(error, Conflict) and place.attempt.journal.get(call.step_key):
                raise tool.error_for_model(str(error)) from None  # the key was used with other arguments
            if not tool.is_for_model(error):
                await let_calls_end()
            raise

    async def approvals(self, calls: Iterable[tuple[str, dict[str, Any]]]) -> list[ApprovalDenied | None]:
        """Put the framework's own approvals in the inbox. Each call is a tool's name and its arguments.

        The run waits until all are decided. The list has None for each call that is approved.
        """
        place, denials, undecided = self._place, list[ApprovalDenied | None](), []
        for name, arguments in calls:
            payload.encode(arguments, f"The input of tool {name}")
            id = place.identify("approval", name, arguments, "requires_approval", self._agent, self._number)
            approval = Approval(place, id, name, arguments, None)
            try:
                if not approval.granted():
                    undecided.append(approval)
                denials.append(None)
            except ApprovalDenied as denial:
                denials.append(denial)
        if undecided:  # all at once, so that a person sees the whole of what the model wants
            await run_shielded(place, undecided[-1].suspend(AWAITING, *undecided[:-1]))
        return denials

    async def notify(self, handler: Callable[[], Awaitable[object]], *position: object) -> None:
        """Call the user's handler of an event, unless an earlier pass has.

        This is no step, or a handler that a deploy added would stand between a write in doubt and its probe.
        """
        check_caller(place := self._place)
        if place.attempt.closed:  # once the attempt is over, its journal no longer says which events were handled
            return
        field = place.identify("event", self._agent, self._number, *position)
        if place.attempt.journal.get(field) is None and not place.attempt.is_dry:
            await handler()
            remember(place, field, self._agent)


class _Conversations(dict[tuple[str, Hashable], Conversation]):
    """The conversations of one place, by the agent's name and the framework's id of the loop."""


async def conversation(agent: str, id: Hashable, opening: Callable[[], Opening]) -> Conversation:
    """The conversation that the framework calls `id` in this pass. `opening` is called only if that is new."""
    place = place_between_steps() or require_place(f"Agent {agent}")
    known = place.parts[_Conversations]
    if (agent, id) not in known:
        known.setdefault((agent, id), Conversation(place, agent, await number_of(place, agent, id, opening())))
    return known[agent, id]
