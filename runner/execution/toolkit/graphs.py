"""For a framework that runs a graph of nodes, on threads as well as on an event loop.

One run of a graph is a conversation. Its nodes run side by side, so the order of their calls says nothing, and each
call is known by its `Site`. Every call comes in two forms: one that blocks the caller's thread, and one to await.
"""

import copy
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from persistence.errors import Conflict
from persistence.model.digests import digest
from runner.execution.caller import require_place
from runner.execution.calls import pipeline
from runner.execution.calls.call import Call
from runner.execution.calls.identify import identify
from runner.execution.definition import StepDefinition
from runner.execution.marks import HINT, NO_ORIGIN, Origin
from runner.execution.modes import BLOCKING, drive
from runner.execution.saga import redo_if_undone
from runner.execution.scoped import scoped
from runner.execution.toolkit.numbering import Opening, number_of
from runner.execution.toolkit.tools import Tool, step_of


class Site(NamedTuple):
    """Where in a graph a call is made. It must be the same in every pass."""

    agent: str
    conversation: int  # 0 outside a graph
    node: str = ""  # with whatever tells apart the concurrent runs of one node
    turn: int = 1  # which visit to the node this is


def begin_graph(agent: str, opening: Opening) -> int:
    """The number of a new run of a graph, for the `conversation` of its sites."""
    return drive(number_of(require_place(f"Graph {agent}"), agent, object(), opening, BLOCKING))


async def begin_graph_async(agent: str, opening: Opening) -> int:
    return await number_of(require_place(f"Graph {agent}"), agent, object(), opening)


def id_of_graph(agent: str, number: int) -> str:
    """An id for this run of a graph. It is unique across all runs, and the same in every pass."""
    place = require_place(f"Graph {agent}")
    return digest(place.attempt.lease.run_id, place.attempt.id_seed, place.id, agent, number)


class ModelRequest:
    """The read step `<agent>.model`, whose result is JSON.

    `marks` are digests that tell apart the requests of one site. If no earlier request had the same, this one borrows
    the response of another, with a warning.
    """

    def __init__(self, site: Site, service: str | None, **marks: str) -> None:
        self._site, self._service, self._marks = site, service, marks

    def make(self, ask: Callable[[], Any]) -> Any:
        result = pipeline.run(call := self._call(ask))
        redo_if_undone(call.step_key)  # the model may have seen the result of a write
        return result

    async def make_async(self, ask: Callable[[], Awaitable[Any]]) -> Any:
        result = await pipeline.run_async(call := self._call(ask, is_async=True))
        redo_if_undone(call.step_key)
        return result

    def _call(self, ask: Callable[[], Any], *, is_async: bool = False) -> Call:
        site, marked = self._site, _MarkedRequest(ask, self._marks)
        read = marked.read_async if is_async else marked.read
        step = StepDefinition(read, f"{site.agent}.model", "read", NO_ORIGIN, service=self._service)
        return identify(step, require_place(f"Step {step.name}"), (site.conversation, site.turn), {}, site.node)


class _MarkedRequest:
    """The `self` of a model request's step. Its attributes are the marks, by which a replay tells calls apart."""

    def __init__(self, ask: Callable[[], Any], marks: dict[str, str]) -> None:
        self.ask = ask
        vars(self).update(marks)

    def read(self, conversation: int, turn: int) -> Any:
        return self.ask()

    async def read_async(self, conversation: int, turn: int) -> Any:
        return await self.ask()


class GraphTool(Tool):
    """A tool call that may be made on a thread, for which a subclass also has `perform_blocking`."""

    # If True, the site, name and arguments identify the call, whatever the tool's function has captured.
    is_called_by_model = False

    @property
    def has_undo(self) -> bool:
        return self.declaration._step.undo is not None

    def perform_blocking(self) -> Any:
        """Like `perform`, on the caller's thread."""
        raise NotImplementedError

    def bind_without(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], injected: Collection[str], state: object
    ) -> None:
        """Like `bind`, where several arguments are the framework's own. Those named in `injected` do not count."""
        step = self.declaration._step
        bound = step.bind(args, kwargs)
        self.args, self.kwargs, self._state = bound.args, bound.kwargs, state
        self._portraits = replace(step, ignore=step.ignore | (bound.arguments.keys() & injected)).portraits(bound)

    def call(self, site: Site) -> Any:
        def perform(*_: Any, **__: Any) -> Any:
            with self._running():
                return self.perform_blocking()

        with self._identified(replace(step_of(self), fn=perform), site) as call:
            return pipeline.run(call)

    async def call_async(self, site: Site) -> Any:
        with self._identified(step_of(self), site) as call:
            return await pipeline.run_async(call)

    @scoped
    def _identified(self, step: StepDefinition, site: Site) -> Iterator[Call]:
        # The turn does not count, so a write is still found if a model that is asked afresh takes another turn.
        position = self.name, site.agent, site.conversation, site.node
        # With a key, the origin keeps apart two steps that share a name by accident.
        needs_origin = step.key or not self.is_called_by_model
        step = replace(step, origin=_without_hints(step.origin) if needs_origin else NO_ORIGIN)
        call = identify(step, require_place(f"Tool {self.name}"), self.args, self.kwargs, *position)
        try:
            yield call
        except Conflict as conflict:
            if call.attempt.journal.get(call.step_key):  # the key was used with other arguments
                raise self.error_for_model(str(conflict)) from None
            raise


def _without_hints(origin: Origin) -> Origin:
    """The origin without its hints: the traits of captured lists and dicts, which may change harmlessly.

    A tool may be declared afresh for each call, after those have changed. A replay would then wait for a better match,
    and hold up the nodes beside it.
    """
    plain = copy.copy(origin)
    plain.closure = {name: trait for name, trait in origin.closure.items() if not name.startswith(HINT)}
    plain.marks = origin.marks._replace(traits=tuple(sorted(plain.closure.items())))
    return plain
