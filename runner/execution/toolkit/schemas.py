"""Checks a model's arguments for a tool that has only a JSON schema."""

from typing import Any

from jsonschema import Draft202012Validator, exceptions, validators
from referencing import Registry


def schema_problem(schema: dict[str, Any], arguments: dict[str, Any]) -> str | None:
    """What to tell the model if the arguments do not fit, or else None.

    Ask before the fence is stored: after it, a server's complaint about them would leave the write in doubt.
    """
    # With an empty registry, a $ref in the schema is never fetched.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    if problem := exceptions.best_match(validator.iter_errors(arguments)):
        return f"The arguments do not fit the tool at {problem.json_path}: {problem.message}"
    return None
