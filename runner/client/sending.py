"""Checks and sends a message to a run."""

import json
from typing import Any

from persistence.errors import InvalidInput
from persistence.mailboxes import Posting
from persistence.model import payload
from persistence.model.digests import digest
from persistence.model.entries import new_token
from persistence.persister import RunPersister
from runner.client.enqueueing import check_key
from runner.client.lossless import refuse_if_lossy
from runner.client.session import needing_upgrade
from runner.names import check_topic


def check_posting(run_id: str, topic: str, value: Any, audit: dict[str, Any]) -> Posting:
    if not isinstance(run_id, str):
        raise InvalidInput(f"A message goes to a run's id, not to {run_id!r:.60}.")
    posting = Posting(run_id, check_topic(topic), payload.encode(value, "The message"), audit)
    refuse_if_lossy(value, "The message")
    return posting


def send_message(
    persister: RunPersister, run_id: str, topic: str, value: Any, key: str | None, audit: dict[str, Any]
) -> None:
    posting = check_posting(run_id, topic, value, audit)
    if key is None:  # a receipt stands in for both digests, so that a resend after a lost reply is harmless
        key_digest = key_and_message = new_token()
    else:
        key_digest, key_and_message = digest(check_key(key)), digest(key, topic, json.loads(posting.value))
    with needing_upgrade:
        persister.retry_until_answered(
            "send the message",
            lambda: persister.shards.of_run(run_id).mailboxes.send(posting, key_digest, key_and_message),
        )
