"""What `Client.result` gives or raises."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from persistence.errors import RunnerError
from persistence.model import payload
from persistence.model.records import Run, RunSummary


class RunFailed(RunnerError):
    """The run is dead or cancelled, so it has no result. `run.failure` has a dead run's real cause."""

    def __init__(self, run: Run) -> None:
        super().__init__(describe_end(run))
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        # A step may load its arguments lazily, by a function that cannot be pickled. A copy holds them loaded.
        run = replace(self.run, steps=[replace(step) for step in self.run.steps])
        return type(self), (run,), {**vars(self), "run": run}


def describe_end(run: RunSummary) -> str:
    if run.status == "dead" and run.failure:
        return f"Run {run.id} is dead ({run.reason}): {run.failure.type}: {run.failure.message}"
    return f"Run {run.id} is {run.status}."


def result_reader(run_id: str, annotation: Any) -> Callable[[str], Any]:
    """From a stored result to its value. A type that cannot be validated is refused here, before any waiting."""
    what = f"The result of run {run_id}"
    if annotation is Any:
        return lambda text: payload.parse(text, what)
    from runner.execution.values.codec import Codec  # imported here, since `runner enqueue` does without pydantic

    return Codec(annotation, what).load
