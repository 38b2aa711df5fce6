"""`spawn` and `Child`."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from persistence.children import NewChild
from persistence.errors import InvalidInput
from persistence.model.digests import digest
from persistence.model.entries import Change
from persistence.model.options import NO_KEY
from persistence.model.placement import Shard
from persistence.redis.scripts import Verdict
from runner.authoring.awaited import Awaited
from runner.authoring.own_steps import call_own_step, own_step
from runner.client.current_trace import current_span, under_span
from runner.client.enqueueing import check_destination, enqueue_key_of, name_and_encoder
from runner.client.lossless import refuse_if_lossy
from runner.client.run_options import Options
from runner.durations import Duration
from runner.execution.caller import require_place
from runner.execution.calls.atomic import store_with_result
from runner.execution.calls.call import Call
from runner.execution.slots import Slot
from runner.execution.tagging import tags_of
from runner.execution.values.codec import codec_for
from runner.execution.waits.calling import wait_for
from runner.execution.waits.child import ChildEnding

T = TypeVar("T")

RUN_ID_CHARACTERS = 20


@dataclass(frozen=True)
class Child:
    """A run that this one has spawned. It can be part of the input of `start_over`."""

    id: str

    @overload
    def result(self, type: type[T]) -> Awaited[T]: ...
    @overload
    def result(self, type: Any = Any) -> Any: ...
    def result(self, type: Any = Any) -> Any:
        """Wait for its result. Raises `ChildFailed` if it dies or is cancelled. In async code, await it."""
        place, codec = require_place("result()"), codec_for(type, "The child's result")
        if not isinstance(self.id, str):
            raise InvalidInput(f"A child's id is text, not {self.id!r:.60}.")
        slot = Slot(place, "result()", ("child", "result", {"run": self.id}))
        return wait_for(place, "result()", slot, lambda id: ChildEnding(place, id, self.id, codec))


@own_step("spawn")
def _spawn(agent: str, input: dict[str, Any]) -> Child: ...  # type: ignore[empty-body]


# As a keyed write, it is not made again after `start_over`, even once the child and its enqueue key have expired.
@own_step("spawn", key=lambda agent, input, key, tenant: (agent, key, tenant))
def _spawn_with_key(agent: str, input: dict[str, Any], key: str, tenant: str | None) -> Child: ...  # type: ignore[empty-body]


def spawn(
    agent: str | Callable[..., Any],
    input: Mapping[str, Any] = {},
    detach: bool = False,
    *,
    key: str | None = None,
    delay: Duration | None = None,
    queue: str = "default",
    at: datetime | str | None = None,
    **options: Unpack[Options],
) -> Awaited[Child]:
    """Start a run exactly once, with this run's tenant, priority and tags. In async code, await it.

    A cancel of this run cancels the child, unless it is detached. The other options are those of `Client.enqueue`.
    """
    place, (agent, encode) = require_place("spawn()"), name_and_encoder(agent)
    claim, text = place.attempt.claim, encode(input, "The input")
    refuse_if_lossy(input, "The input")
    inherited: Options = {"tenant": claim.flow.tenant, "priority": claim.flow.priority}
    tags = options.get("tags") or {}
    options = inherited | options | {"tags": {**tags_of(place.attempt), **tags} if isinstance(tags, Mapping) else tags}
    where = check_destination(agent, queue, delay, at, options)
    enqueue_key = NO_KEY if key is None else enqueue_key_of(where, text, key)
    shard = place.attempt.store.shard.for_new_run(where.options.flow, enqueue_key)
    commit = partial(_commit, NewChild("", where, text, enqueue_key, bool(detach)), shard, current_span())
    step, keyed = (_spawn, ()) if key is None else (_spawn_with_key, (key, where.options.flow.tenant))
    return call_own_step(step, place, (agent, json.loads(text), *keyed), commit)  # type: ignore[no-any-return]


def _commit(child: NewChild, shard: Shard, span: object, call: Call) -> Child:
    attempt = call.attempt
    where = under_span(child.where, span, otherwise=attempt.claim.trace)
    child = child._replace(id=shard.mark(digest(call.step_key)[:RUN_ID_CHARACTERS]), where=where)

    def send(changes: list[Change], entry: Change) -> Verdict:
        nonlocal child
        verdict, holder = attempt.persister.spawn(attempt.lease, child, changes, entry)
        child = child._replace(id=holder or child.id)
        return verdict

    while not store_with_result(call, Child(child.id), send):
        pass  # another run holds the enqueue key, and `send` has put its id in `child`: store that as the result
    return Child(child.id)
