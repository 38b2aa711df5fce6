"""A run's steps as people read them. A step whose error ended an attempt is known only from its event."""

from collections.abc import Iterable
from datetime import datetime

from persistence.model.records import Event, Run, Step


def with_failed_steps(run: Run, history: Iterable[Event]) -> list[Step]:
    """Oldest first."""
    noted = (event.failed_step for event in history if event.get("failed_step"))
    steps = (_as_step(one) for one in noted if one.generation == run.generation)
    failed = {(step.name, step.started_at): step for step in steps}
    # The journal may have the call too: an idempotent write's start, or an error that led to an undo.
    others = (step for step in run.steps if (step.name, step.started_at) not in failed or step.state == "completed")
    return sorted([*others, *failed.values()], key=lambda step: step.started_at)


def _as_step(noted: Event) -> Step:
    times = datetime.fromisoformat(noted.started_at), datetime.fromisoformat(noted.finished_at)
    return Step(noted.name, noted.step_key, noted.effect, "failed", noted.arguments, *times, {})
