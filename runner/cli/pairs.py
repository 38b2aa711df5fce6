"""Options that are given as NAME=VALUE, any number of times."""

import re
from collections.abc import Sequence
from typing import Any

from persistence.errors import InvalidInput


def pairs(words: Sequence[str] | None, flag: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words or ():
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise InvalidInput(f"{flag} is {word!r:.60}. Write it as {flag} {example}.")
        if name in found:
            raise InvalidInput(f"{flag} has {name} twice.")
        found[name] = value
    return found


def budget_from(words: Sequence[str] | None) -> dict[str, Any]:
    """A value that is not a whole number stays text, for the client to refuse."""
    return {name: whole_number(text) for name, text in pairs(words, "--budget", "cents=200").items()}


def tags_from(words: Sequence[str] | None) -> dict[str, str] | None:
    return pairs(words, "--tag", "order=A17") or None


def whole_number(text: str) -> int | str:
    return int(text) if re.fullmatch("[0-9]{1,30}", text) else text


def run_options(
    tenant: str | None,
    priority: str | None,
    concurrency_key: str | None,
    budget: Sequence[str] | None,
    tag: Sequence[str] | None,
) -> dict[str, Any]:
    """The client's keywords for the options that were given."""
    options = {
        "tenant": tenant,
        "priority": None if priority is None else whole_number(priority),
        "concurrency_key": concurrency_key,
        "budget": budget_from(budget) or None,
        "tags": tags_from(tag),
    }
    return {name: value for name, value in options.items() if value is not None}
