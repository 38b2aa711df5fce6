"""Checks an answer against the JSON schema of its question.

Pydantic drops a field that a model does not have, so a misspelt optional field would silently become its default. Here
such a field is refused, unless the schema says that it takes others.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, time, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from persistence.errors import InvalidInput

if TYPE_CHECKING:
    from jsonschema import FormatChecker, ValidationError

MOST_PROBLEMS = 50
PROBLEMS_IN_MESSAGE = 5

# With any of these, `properties` need not be all the fields that an object may have.
_MAY_ADD_FIELDS = {
    "additionalProperties",
    "unevaluatedProperties",
    "dependentSchemas",
    "allOf",
    "anyOf",
    "oneOf",
    "$ref",
    "if",
}


class Problem(NamedTuple):
    path: Sequence[str | int]
    message: str

    def __str__(self) -> str:
        return f" at {'.'.join(map(str, self.path)):.200}: {self.message}" if self.path else f": {self.message}"


class Misfit(InvalidInput):
    """An answer is refused. A form shows each of `problems` beside its field."""

    problems: Sequence[Problem] = ()

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> "Misfit":
        misfit = cls(f"The answer does not fit the question{'; and'.join(map(str, problems[:PROBLEMS_IN_MESSAGE]))}.")
        misfit.problems = problems
        return misfit


def check_answer(value: Any, schema: dict[str, Any]) -> None:
    if problems := problems_of(value, schema):
        raise Misfit.of(problems)


def problems_of(value: Any, schema: dict[str, Any]) -> list[Problem]:
    # Imported here, since it would add a tenth of a second to every other command.
    from jsonschema import Draft202012Validator
    from referencing import Registry

    # With an empty registry, a $ref in the schema is never fetched.
    validator = Draft202012Validator(_closed(schema), registry=Registry(), format_checker=_formats())
    errors = islice(_causes(validator.iter_errors(value)), MOST_PROBLEMS)
    # A misspelt field comes first, since it is why the right one is missing.
    return list(map(_problem, sorted(errors, key=lambda error: error.validator != "additionalProperties")))


def no_such_field(unknown: Iterable[str], known: Iterable[str]) -> str:
    names = ", ".join(f"{name!r:.60}" for name in islice(unknown, PROBLEMS_IN_MESSAGE))
    return f"there is no field {names} (the fields are: {', '.join(known) or 'none':.1000})"


def _closed(schema: Any) -> Any:
    """A copy of the schema in which an object has no fields but those that it lists."""
    if not isinstance(schema, dict):
        return schema
    closed = dict(schema)
    if not _is_for_python(schema.get("pattern", "")):
        del closed["pattern"]
    if not all(map(_is_for_python, schema.get("patternProperties", ()))):
        return {"type": "object"}
    for word in schema.keys() & {"properties", "patternProperties", "$defs"}:
        closed[word] = {name: _closed(part) for name, part in schema[word].items()}
    for word in schema.keys() & {"anyOf", "oneOf", "prefixItems"}:
        closed[word] = list(map(_closed, schema[word]))
    for word in schema.keys() & {"items", "additionalProperties"}:
        closed[word] = _closed(schema[word])
    if "properties" in schema and not schema.keys() & _MAY_ADD_FIELDS:
        closed["additionalProperties"] = False
    return closed


def _is_for_python(pattern: str) -> bool:
    """Pydantic's own engine takes patterns that Python's does not, such as \\p{L}. The worker checks those."""
    with suppress(re.error):
        return bool(re.compile(pattern))
    return False


def _formats() -> "FormatChecker":
    """Check times with pydantic, as the worker will. jsonschema's own checks depend on what else is installed."""
    from jsonschema import Draft202012Validator, FormatChecker
    from pydantic import TypeAdapter

    def check_as(kind: type) -> Any:
        return lambda value: not isinstance(value, str) or TypeAdapter(kind).validate_python(value) is not None

    formats = FormatChecker(())
    formats.checkers.update(Draft202012Validator.FORMAT_CHECKER.checkers)
    for name, kind in (("date-time", datetime), ("time", time), ("duration", timedelta)):
        formats.checks(name, raises=ValueError)(check_as(kind))
    return formats


def _causes(errors: Iterable["ValidationError"]) -> Iterator["ValidationError"]:
    """Replace the error of a union that no member fits with the errors of the closest member."""
    for error in errors:
        by_member: dict[object, list[ValidationError]] = {}
        for inner in error.context or ():
            by_member.setdefault(inner.relative_schema_path[0], []).append(inner)
        close = [found for found in by_member.values() if not any(map(_is_of_another_type, found))]
        yield from _causes(min(close, key=_distance)) if close else [error]


def _is_of_another_type(error: "ValidationError") -> bool:
    return error.validator == "type" and not error.path


def _distance(errors: Sequence["ValidationError"]) -> tuple[bool, int]:
    """A wrong constant is most likely the tag of another member."""
    return any(error.validator == "const" for error in errors), len(errors)


def _problem(error: "ValidationError") -> Problem:
    if error.validator == "pattern":  # jsonschema quotes the pattern's repr, which doubles each backslash
        error.message = f"{error.instance!r} does not match {error.validator_value}"
    message, schema, value = f"{error.message:.300}", error.schema, error.instance
    if error.validator == "additionalProperties" and isinstance(schema, dict) and isinstance(value, dict):
        if "patternProperties" not in schema:
            known = schema.get("properties", {})
            message = no_such_field((name for name in value if name not in known), known)
    elif len(shown := repr(value)) > 100:  # or the value would crowd out what is wrong with it
        message = f"{error.message.replace(shown, f'{shown:.60}...'):.300}"
    return Problem(tuple(error.absolute_path), message)
