"""Writes in doubt in a few words, for the terminal and the dashboard alike."""

from collections.abc import Iterable, Mapping
from typing import Any

from persistence.model.records import Event, Run
from runner.display.descriptions import expected, given_result

_EXAMPLES = {"string": '"..."', "integer": "0", "number": "0.0", "boolean": "true", "null": "null", "array": "[]"}


def reason(run: Run) -> str | None:
    """The reason to show. An earlier release kept `write_in_doubt` after a dead run's last doubt had ended."""
    return "doubt_ended" if run.reason == "write_in_doubt" and not run.in_doubt else run.reason


def result_shape(schema: Mapping[str, Any]) -> str:
    return expected(schema) if schema else ""


def result_example(schema: Mapping[str, Any]) -> str:
    return _EXAMPLES.get(str(schema.get("type")), result_shape(schema))


def still_writing(worker: str) -> str:
    return f"Worker {worker} is alive and still inside this write, which may yet go through. It will report if it does."


def late_reports(history: Iterable[Event]) -> list[str]:
    """A warning for each write whose worker reported after its doubt had been ended."""
    return [_late_report(event) for event in history if event.kind == "step_reported_late" and "resolved_as" in event]


def _late_report(event: Event) -> str:
    said = f"Step {event.step} was resolved as {event.resolved_as.replace('_', ' ')}, and its worker then reported that"
    if not event.applied:
        return f"{said} it did not happen. The run counts it as done, so check the outside system."
    if event.resolved_as == "applied":
        outcome = "The run keeps the result that it was given."
    elif event.kept:
        outcome = "The run now has that result, and does not make the write again."
    else:
        outcome = "The run had gone on by then, so it may have happened twice. Check the outside system."
    return f"{said} it happened, with the result {given_result(event)}. {outcome}"
