"""Checks and stores new runs."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from persistence.errors import Conflict, InvalidInput, StoreUnavailable
from persistence.model import payload
from persistence.model.digests import digest
from persistence.model.entries import new_run_id
from persistence.model.options import Destination, EnqueueKey
from persistence.persister import RunPersister
from persistence.redis.scripts import Verdict
from runner.client.current_trace import current_span, under_span
from runner.client.run_options import Options, check_options
from runner.durations import Duration, to_seconds
from runner.names import check_agent, check_queue

BATCH_RUNS = 250
BATCH_CHARACTERS = 4 * 1024 * 1024
LONGEST_KEY = 1000

AgentOrName = Callable[..., Any] | str


def check_destination(
    agent: str, queue: str, delay: Duration | None, at: datetime | str | None, given: Options
) -> Destination:
    if delay is not None and at is not None:
        raise InvalidInput("Give a delay or a time to start at, not both.")
    seconds = 0 if delay is None else to_seconds(delay, "The delay")
    return Destination(check_agent(agent), check_queue(queue), seconds, check_options(given, at))


def encode_input(value: object, what: str) -> str:
    if not isinstance(value, Mapping):
        kind = {list: "an array", str: "a string", type(None): "null"}.get(
            type(value), f"of type {type(value).__name__}"
        )
        raise InvalidInput(f'{what} must be a JSON object such as {{"order": "A17"}}, but it is {kind}.')
    return payload.encode(dict(value), what)


def name_and_encoder(agent: AgentOrName) -> tuple[str, Callable[[object, str], str]]:
    """The agent's name, and an `encode_input` for it, which also checks each input if the function was given."""
    if not callable(agent):
        return agent, encode_input
    from runner.execution.agent import agent_of  # imported here, since `runner enqueue` does without pydantic

    found = agent_of(agent)

    def encode_and_check(value: object, what: str) -> str:
        found.check_input(text := encode_input(value, what), what)
        return text

    return found.name, encode_and_check


def check_key(key: str) -> str:
    if not (isinstance(key, str) and 0 < len(key) <= LONGEST_KEY):
        raise InvalidInput(f"A key is text of 1 to {LONGEST_KEY} characters.")
    payload.encode(key, "The key")
    return key


def enqueue_key_of(where: Destination, text: str, key: str) -> EnqueueKey:
    """A key belongs to its agent and tenant. `text` is the input."""
    tenant = [where.options.flow.tenant] if where.options.flow.tenant else []
    return EnqueueKey(key, digest(where.agent, check_key(key), *tenant), digest(json.loads(text)))


def enqueue_keyed(persister: RunPersister, where: Destination, text: str, key: str) -> str:
    agent, queue, delay, options = under_span(where, current_span())
    store = persister.shards.for_new_run(options.flow, enqueue_key := enqueue_key_of(where, text, key))
    run_id = store.shard.mark(new_run_id())
    verdict, holder = persister.retry_until_answered(
        "enqueue the run", lambda: store.enqueue(agent, queue, [(run_id, text)], delay, enqueue_key, options)
    )
    if verdict is not Verdict.OK:
        raise Conflict(enqueue_key.taken_by(str(holder)))
    return holder or run_id


def enqueue_all(persister: RunPersister, where: Destination, texts: Sequence[str]) -> list[str]:
    agent, queue, delay, options = under_span(where, current_span())
    stored: list[str] = []
    choose_shard = partial(persister.shards.for_new_run, options.flow)
    for inputs in _batches(texts):
        try:
            store = persister.retry_until_answered("enqueue the runs", choose_shard)
            batch = [(store.shard.mark(new_run_id()), text) for text in inputs]
            store_batch = partial(store.enqueue, agent, queue, batch, delay, options=options)
            persister.retry_until_answered("enqueue the runs", store_batch)
        except StoreUnavailable as error:
            if not stored:
                raise
            raise type(error)(f"{error} The first {len(stored)} of {len(texts)} runs were enqueued.") from None
        stored += (run_id for run_id, _ in batch)
    return stored


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    """Split the inputs into batches so small that no script blocks Redis for long."""
    batch: list[str] = []
    characters = 0
    for text in texts:
        batch.append(text)
        characters += len(text)
        if len(batch) == BATCH_RUNS or characters >= BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
