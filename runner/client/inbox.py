"""Checks a person's answer against its request, and stores it."""

import json
from dataclasses import replace
from typing import Any

from persistence.errors import Conflict, InvalidInput
from persistence.model import payload
from persistence.model.entries import Entry, new_token
from persistence.model.waits import asked_field
from persistence.persister import RunPersister
from persistence.redis.scripts import Verdict
from recovery.dead_letters.actions import expect_ok
from runner.client.answers import check_answer

_HOW_TO_ANSWER = {
    "approval": "an approval: approve or deny it",
    "question": "a question: answer it",
    "sleep": "a timer",
}


class Inbox:
    def __init__(self, persister: RunPersister) -> None:
        self._persister = persister
        self._shards = persister.shards

    def decide(self, run_id: str, request_id: str, state: str, audit: dict[str, Any]) -> None:
        """`state` is "approved" or "denied"."""
        request = self._open(run_id, request_id, "approval")
        self._store(run_id, replace(request, state=state, value=json.dumps(audit["note"])), audit)

    def answer(self, run_id: str, request_id: str, value: Any, audit: dict[str, Any]) -> None:
        text = payload.encode(value, "The answer")
        request = self._open(run_id, request_id, "question")
        check_answer(json.loads(text), json.loads(request.value))
        # The details hold an earlier answer that was refused, which the journal has already.
        extra = request.extra and {name: part for name, part in request.extra.items() if name != "details"}
        self._store(run_id, replace(request, state="answered", value=text, extra=extra), audit)

    def schema(self, run_id: str, request_id: str) -> dict[str, Any]:
        """The JSON schema of an open question."""
        return dict(json.loads(self._open(run_id, request_id, "question").value))

    def _open(self, run_id: str, request_id: str, kind: str) -> Entry:
        request = self._persister.retry_until_answered(
            "read the request", lambda: self._shards.of_run(run_id).queries.open_request(run_id, request_id)
        )
        if request is None:
            raise Conflict(self._why_closed(run_id, request_id))
        if request.effect != kind:
            what = _HOW_TO_ANSWER.get(request.effect, f"a {request.effect} wait, which takes no answer")
            raise InvalidInput(f"Request {request_id} is {what}.")
        return request

    def _store(self, run_id: str, answer: Entry, audit: dict[str, Any]) -> None:
        # A replay orders this answer among other waits by its time, so use Redis's clock.
        now = self._persister.retry_until_answered("read the time", self._shards.of_run(run_id).scripts.now)
        answer = replace(answer, resolved_by=audit["by"], receipt=new_token(), finished_at=now)
        verdict, why = self._persister.retry_until_answered(
            "store the answer", lambda: self._shards.of_run(run_id).waits.deliver(run_id, answer, audit)
        )
        if verdict is Verdict.REFUSED and why != "expired":
            raise Conflict(self._why_closed(run_id, answer.step_key))
        expect_ok(verdict, run_id, f"Request {answer.step_key} has expired.")

    def _why_closed(self, run_id: str, request_id: str) -> str:
        def look() -> str:
            status = self._shards.of_run(run_id).queries.status(run_id)
            if self._shards.of_run(run_id).queries.entry(run_id, asked_field(request_id)) is None:
                return f"Run {run_id} has no request {request_id}. See: runner inbox"
            if (answer := self._shards.of_run(run_id).queries.entry(run_id, request_id)) is None:
                return f"Request {request_id} is no longer open: run {run_id} is {status}."
            if answer.state == "expired":
                return f"Request {request_id} has expired."
            return f"Request {request_id} was already {answer.state} by {answer.resolved_by}."

        return self._persister.retry_until_answered("read the request", look)
