"""Runs, causes and events in a few words."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from persistence.records import DeadLetterGroup, Event, Failure, Link
from runner.cli.output import as_json

_EVENT_HEADER = ("kind", "run", "agent", "attempt", "at")


def span(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= size * 2:
            return f"{seconds / size:.0f}{unit}"
    return f"{seconds:.0f}s" if seconds >= 10 else f"{seconds:.1f}s" if seconds >= 1 else f"{seconds * 1000:.0f}ms"


def ago(moment: datetime | None) -> str:
    if moment is None:
        return ""
    seconds = (datetime.now(UTC) - moment).total_seconds()
    return "just now" if abs(seconds) < 1 else f"{span(seconds)} ago" if seconds > 0 else f"in {span(-seconds)}"


def clock(moment: datetime | str) -> str:
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def cause(failure: Failure | Link | Event | DeadLetterGroup) -> str:
    category = f" [{failure.category}]" if failure.category else ""
    return f"{failure.type}{category}{': ' if failure.message else ''}{failure.message}"


def arguments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={as_json(value)}" for name, value in values.items())


def expected(schema: Mapping[str, Any], definitions: Mapping[str, Any] | None = None, depth: int = 0) -> str:
    """A JSON schema as a sketch of the value, such as {"cents": integer}."""
    definitions = definitions or schema.get("$defs", {})
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)

    def inner(part: Mapping[str, Any]) -> str:
        return expected(part, definitions, depth + 1) if depth < 3 else "..."

    if "enum" in schema or "const" in schema:
        return " | ".join(map(as_json, schema.get("enum") or [schema["const"]]))
    if "anyOf" in schema:
        return " | ".join(map(inner, schema["anyOf"]))
    if "properties" in schema:
        return f"{{{', '.join(f'{as_json(name)}: {inner(part)}' for name, part in schema['properties'].items())}}}"
    if "items" in schema:
        return f"[{inner(schema['items'])}, ...]"
    return "true | false" if schema.get("type") == "boolean" else str(schema.get("format") or schema.get("type", "any"))


def event_detail(event: Event) -> str:
    if event.kind == "circuit_opened":
        return f"{event.service}: {cause(event.cause)}"
    if event.kind != "failure_isolated":
        shown = {name: value for name, value in event.items() if name not in _EVENT_HEADER and value is not None}
        return " ".join(
            f"{name}={value if isinstance(value, str) else as_json(value)}" for name, value in shown.items()
        )
    index = "" if event.fan_out_index is None else f"[{event.fan_out_index}]"
    where = f" in {'/'.join(event.namespace)}{index}" if event.namespace else ""
    outcome = {
        "dead": f"dead ({event.get('reason')})",
        "requeued": f"retry in {span(event.get('retry_in') or 0)}",
        "degraded": f"{event.event_name}, fell back",
    }.get(event.outcome, event.outcome)
    return f"{outcome}{where}: {cause(event.caught_exception)}"
