"""What a framework's tool has declared about itself, by `@step` or by the same options given through the framework."""

from collections.abc import Callable, Mapping
from typing import Any

from runner.authoring.steps import step
from runner.execution.toolkit import Declaration, declaration_of

METADATA_KEY = "runner"  # under which a tool's metadata has the options of `@step`


def declare_tool(name: str, options: Mapping[str, Any], function: Callable[..., Any] | None) -> Declaration:
    """`function` is None where Runner cannot see it. Raises `TypeError` or `ValueError` if the options are wrong."""
    if own := declaration_of(function):
        if options:
            raise ValueError("it has both @step and these options. Keep one.")
        return own
    declaration = declaration_of(step(**{"effect": "once", "name": name, **options})(function or _by_name))
    assert declaration
    declaration.is_default = not options
    return declaration


def hides_its_step(function: Callable[..., Any] | None) -> bool:
    """Whether `@step` is under another decorator, which a direct call of the step would skip."""
    return (own := declaration_of(function)) is not None and getattr(function, "__wrapped__", None) is not own.function


def _by_name(**arguments: Any) -> Any:
    """The signature of a tool that has only a JSON schema."""
