"""What an agent can ask about its own run."""

from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID, uuid4

from runner.execution.place import current_place, current_step_key
from runner.steps import step


@dataclass(frozen=True)
class RunContext:
    """`step_key` is the same on every attempt, which suits an outside idempotency key. Between steps it is None."""

    id: str
    agent: str
    attempt: int
    step_key: str | None

    @step(effect="read", name="now")
    def now(self) -> datetime:
        """The time in UTC when the run first came here."""
        return datetime.now(UTC)

    @step(effect="read", name="uuid")
    def uuid(self) -> UUID:
        """A random UUID that every replay gets again."""
        return uuid4()


def current_run() -> RunContext:
    """The run that this code is part of. Raises RuntimeError outside one."""
    if (place := current_place.get()) is None:
        raise RuntimeError("current_run() works only inside an agent that a worker is running.")
    claim = place.attempt.claim
    return RunContext(claim.lease.run_id, claim.agent, claim.attempt, current_step_key.get())
