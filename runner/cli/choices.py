"""The options with which every `runner dlq` command chooses dead letters."""

import functools
import inspect
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from persistence.errors import InvalidInput
from runner.choosing import Chosen, moment_of
from runner.cli import options
from runner.client import Client
from runner.durations import to_seconds

T = TypeVar("T")


class Choice:
    def __init__(
        self,
        named: Annotated[list[str] | None, Argument(metavar="RUN", help="Ids, or unique prefixes of them.")] = None,
        group: Annotated[str | None, Option(metavar="G", help="Only this group of `dlq summary`.")] = None,
        agent: options.Agent = None,
        reason: Annotated[str | None, Option(metavar="R", help="Only this reason, such as retries_exhausted.")] = None,
        category: Annotated[str | None, Option(metavar="C", help="Only causes of this category.")] = None,
        type: Annotated[str | None, Option(metavar="T", help="Only causes of this type, such as KeyError.")] = None,
        since: Annotated[str | None, Option(metavar="WHEN", help="Only deaths since then: 2h, or an ISO time.")] = None,
        until: Annotated[str | None, Option(metavar="WHEN", help="Only deaths up to then.")] = None,
        limit: Annotated[int | None, Option(metavar="N", help="Only the latest N.")] = None,
        everything: Annotated[bool, Option("--all", help="Every dead letter.")] = False,
    ) -> None:
        self.named, self.everything = named or [], everything
        times = Chosen(since=_moment(since, "--since"), until=_moment(until, "--until"))
        self.filters = Chosen(
            group=group, agent=agent, reason=reason, category=category, type=type, limit=limit, **times
        )
        self.filtered = any(value is not None for value in self.filters.values())
        if self.named and self.filtered:
            raise InvalidInput("Name runs or give filters, not both.")

    def insist(self) -> None:
        if not (self.named or self.filtered or self.everything):
            raise InvalidInput("Choose dead letters: name them, give a filter such as --group, or say --all.")

    def among(self, client: Client) -> Chosen:
        self.named = [*map(client._whole_id, self.named)]  # kept, since a prefix takes a scan to find
        return Chosen(runs=self.named) if self.named else self.filters.copy()


def choosing(command: Callable[..., T]) -> Callable[..., T]:
    """Give a command the options of `Choice`, and hand it the result as its first argument."""
    shared, (_, *own) = inspect.signature(Choice).parameters, inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def with_choice(**given: Any) -> T:
        choice = Choice(**{name: given.pop(name) for name in shared})
        return command(choice, **given)

    parameters = [*shared.values(), *own]
    vars(with_choice)["__signature__"] = inspect.Signature(parameters)
    with_choice.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_choice


def _moment(when: str | None, option: str) -> datetime | None:
    if when is None or "-" not in when[1:]:
        return None if when is None else moment_of(to_seconds(when, option), option)
    try:
        return datetime.fromisoformat(when).astimezone()
    except (ValueError, OverflowError):
        raise InvalidInput(f"{option} is {when!r}. Write a duration such as 2h, or 2026-03-01T14:00.") from None
