"""Takes `interrupt()` to the inbox.

`interrupt()` asks its task's scratchpad for an answer, and a scratchpad that has none asks that of the graph around it.
Runner stands in for the outermost one, and answers from the journal. So a node that has its answer goes straight on,
and nothing in it runs twice in a pass. LangGraph has no public way to do this.
"""

import itertools
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.types import interrupt
from pydantic import AfterValidator, TypeAdapter, WithJsonSchema
from pydantic_core import to_jsonable_python

from recovery.errors import ApprovalDenied
from runner.execution.toolkit import InsideAStep, between_steps, failure, scoped
from runner.execution.toolkit.requests import Unanswered
from runner.integrations.langgraph._message_ids import without_ids
from runner.integrations.langgraph._sites import graph_here, site_here

SCRATCHPAD = "__pregel_scratchpad"


class Asked(NamedTuple):
    """What `interrupt()` was called with."""

    value: Any  # as JSON
    schema: dict[str, Any] | None
    check: Callable[[Any], object] | None = None  # the validators of the answer's type


class Inbox:
    """The scratchpad around a run's outermost graph. `on_unanswered` hears of each interrupt that stops its node."""

    def __init__(self, on_unanswered: Callable[[], object]) -> None:
        self._on_unanswered = on_unanswered

    def get_null_resume(self, consume: bool = False) -> Any:
        """LangGraph calls this. None makes `interrupt()` raise."""
        if not between_steps():
            raise failure(interrupt_in_step_error())
        try:
            return _answer(what_is_asked())
        except Unanswered:
            self._on_unanswered()
            return None


def interrupt_in_step_error() -> Exception:
    return InsideAStep(
        "interrupt() cannot wait inside a step, which would run again from its start. Call it from a node, "
        "and run its graph outside the step. If that step is a tool, give the tool metadata={'runner': False}."
    )


def what_is_asked() -> Asked:
    """LangGraph does not tell a scratchpad what the question is, so it is read from the frame of `interrupt()`."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code is not interrupt.__code__:
        frame = frame.f_back
    if frame is None:
        raise failure(
            RuntimeError("This version of LangGraph resumes an interrupt in a way that Runner does not know.")
        )
    value, schema = frame.f_locals["value"], frame.f_locals["response_schema"]
    value = to_jsonable_python(without_ids(value), fallback=str)
    if schema is None or isinstance(schema, dict):
        return Asked(value, schema)
    adapter = TypeAdapter[Any](schema)
    return Asked(value, adapter.json_schema(), adapter.validate_python)


def ask_again(asked: Asked) -> Any:
    """Repeat between steps, where the run can wait, the `interrupt()` that a tool made inside its step."""
    with own_scratchpad():
        return interrupt(asked.value, response_schema=asked.schema)


@scoped
def own_scratchpad(answer: Callable[[], Any] | None = None) -> Iterator[None]:
    """Give a tool its own scratchpad. The concurrent tools of a `ToolNode` share one, which takes interrupts in turn.

    If `answer` is given, it takes the place of the inbox inside the block.
    """
    config: Any = var_child_runnable_config.get() or {}
    settings = config.get("configurable", {})
    if SCRATCHPAD not in settings:
        yield
        return

    def resume(consume: bool = False) -> Any:
        if answer is None:
            return settings[SCRATCHPAD].get_null_resume(consume)
        caller: Any = var_child_runnable_config.get()
        if caller["configurable"][SCRATCHPAD] is not own:  # a graph inside the tool, whose writes would be repeated
            raise failure(interrupt_in_step_error())
        return answer()

    own = replace(settings[SCRATCHPAD], resume=[], interrupt_counter=itertools.count().__next__, get_null_resume=resume)
    config = {**config, "configurable": {**settings, SCRATCHPAD: own}}
    reset = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(reset)


def _answer(asked: Asked) -> Any:
    if (graph := graph_here()) is None:
        raise failure(RuntimeError("interrupt() was called with a config that is not its node's."))
    requests, site = graph.requests, site_here()
    match asked.value:
        case {"action_requests": [*actions], "review_configs": [*reviews]} if all(map(_allows_approval, reviews)):
            denials = requests.decisions(site, [(action["name"], action["args"]) for action in actions])
            return {"decisions": [_decision(denial) for denial in denials]}
        case {"type": "tool_approval", "name": name, "args": arguments} if '"approve"' in json.dumps(asked.schema):
            return _decision(*requests.decisions(site, [(name, arguments)]))
    question = asked.value if isinstance(asked.value, str) else json.dumps(asked.value, ensure_ascii=False)
    return requests.answer(site, question, _answer_type(asked))


def _allows_approval(review: Any) -> bool:
    return isinstance(review, dict) and "approve" in review.get("allowed_decisions", ())


def _decision(denial: ApprovalDenied | None) -> dict[str, str]:
    """In the words of the human-in-the-loop middleware. The model gets the person's note, but not their name."""
    return {"type": "approve"} if denial is None else {"type": "reject", "message": denial.note or ""}


def _answer_type(asked: Asked) -> Any:
    """The answer stays JSON, for `interrupt()` to convert. One that it would refuse is asked for again."""

    def checked(answer: Any) -> Any:
        if answer is None:
            raise ValueError("LangGraph takes null for no answer")
        if asked.check:
            asked.check(answer)
        return answer

    return Annotated[Any, AfterValidator(checked), WithJsonSchema(_without_references(asked.schema or {}))]


def _without_references(schema: dict[str, Any]) -> dict[str, Any]:
    """pydantic takes no `$ref` in a schema that it is given. Where a type contains itself, any value fits."""

    def inline(node: Any, open: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(one, open) for one in node]
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str):
            target = {} if reference in open else schema.get("$defs", {}).get(reference.rpartition("/")[2], {})
            return inline(target, (*open, reference))
        skipped = ("$defs", "discriminator") if "oneOf" in node else ("$defs",)
        return {key: inline(one, open) for key, one in node.items() if key not in skipped}

    return dict(inline(schema, ()))
