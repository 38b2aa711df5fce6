"""The errors that have a special meaning to recovery."""

from dataclasses import dataclass


class NotApplied(Exception):
    """Raised by a `once` step or its probe, `from` the cause, to say that the write certainly did not happen."""


class PolicyDenied(Exception):
    """Raised by a guardrail. Uncaught, it dead-letters the run as `policy_denied`, and is never retried."""

    category = "policy_denied"


class ApprovalDenied(PolicyDenied):
    """Raised in the agent by a step that a person refused. The step was not made."""

    def __init__(self, message: str, by: str | None = None, note: str | None = None) -> None:
        super().__init__(message)
        self.by = by
        self.note = note


class ApprovalExpired(ApprovalDenied):
    """Nobody decided within the step's `approval_timeout`."""


class WaitExpired(Exception):
    """Raised in the agent by a `receive` or an `ask` whose timeout has passed. It is not transient."""

    category = "wait_expired"


class ChildFailed(Exception):
    """Raised by `Child.result` for a child that is dead or cancelled. It carries the child's own cause.

    Uncaught, it dead-letters the run as `child_failed`, and is never retried.
    """

    category = "child_failed"

    def __init__(self, message: str, run_id: str = "", reason: str | None = None) -> None:
        super().__init__(message)
        self.run_id = run_id
        self.reason = reason  # that of the child's dead letter, or None if it is not dead


class ChildError(Exception):
    """Stands for the error that a child died of, which was raised in another process."""

    def __init__(self, message: str, type: str, category: str | None) -> None:
        super().__init__(message)
        self.type = type
        self.category = category


class SuspendFailed(Exception):
    """The run was to wait, but the suspension could not be stored."""

    category = "suspend_failed"


class ReplayDiverged(Exception):
    """The agent asked for a new write before it had repeated the ones that it already made."""

    category = "replay_diverged"


class OverBudget(Exception):
    """The run's usage has reached a cap of its budget."""

    category = "over_budget"


class RunTimeout(Exception):
    """The attempt took longer than its agent's timeout."""

    category = "run_timeout"


class UnknownAgent(Exception):
    """The worker's app has no such agent. It is transient, since another worker may have it."""

    category = "unknown_agent"


class WorkerLost(Exception):
    """The attempt's worker died, or let its lease lapse."""

    category = "worker_lost"


@dataclass(frozen=True, slots=True)
class Lineage:
    """Where in a run something happens: the fan-outs and branches around it, and the innermost one of each."""

    namespace: tuple[str, ...] = ()
    fan_out_index: int | None = None
    branch_name: str | None = None
