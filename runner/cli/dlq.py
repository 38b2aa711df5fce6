"""`runner dlq`."""

import sys
from datetime import datetime
from typing import Annotated

import typer
from typer import Argument, Option

from persistence.errors import Conflict, InvalidInput, RunNotFound
from persistence.records import RunSummary
from runner.cli import options, runs
from runner.cli.output import Exit, count, print_json, say, tell
from runner.client import Client
from runner.durations import to_seconds

commands = typer.Typer(help="Triage dead letters.", rich_markup_mode=None)

Runs = Annotated[list[str] | None, Argument(metavar="RUN", help="Ids, or unique prefixes of them.")]
Reason = Annotated[str | None, Option(metavar="R", help="Only this reason, such as retries_exhausted.")]
Category = Annotated[str | None, Option(metavar="C", help="Only causes of this category, such as timeout.")]
Type = Annotated[str | None, Option(metavar="T", help="Only causes of this type, such as KeyError.")]
Since = Annotated[str | None, Option(metavar="WHEN", help="Only deaths in the last 2h, say, or since an ISO time.")]
Limit = Annotated[int | None, Option(metavar="N", min=0, help="At most this many, latest first.")]
All = Annotated[bool, Option("--all", help="Every dead letter.")]

SHOWN_BY_DEFAULT = 50


@commands.command("list")
def list_dead(
    named: Runs = None,
    agent: options.Agent = None,
    reason: Reason = None,
    category: Category = None,
    type: Type = None,
    since: Since = None,
    limit: Limit = None,
    everything: All = False,
    json: options.Json = False,
) -> None:
    """List dead letters with their causes, latest first."""
    shown = SHOWN_BY_DEFAULT if limit is None and not (everything or json or named) else None
    with Client() as client:
        letters = _choose(client, named, agent, reason, category, type, since, shown + 1 if shown else limit)
        others = 0 if letters else client.status().dead_letters
    if others and not json:
        return tell(f"No dead letters match, of {others:,} in all.")
    _print(letters[:shown], json)
    if shown and len(letters) > shown:
        say(f"There are more than these {shown}. Add --all, or a filter.")
    return None


commands.command("show")(runs.show)


@commands.command()
def redrive(
    named: Runs = None,
    agent: options.Agent = None,
    reason: Reason = None,
    category: Category = None,
    type: Type = None,
    since: Since = None,
    limit: Limit = None,
    everything: All = False,
    spread: Annotated[str, Option(metavar="DURATION", help="Space the starts out over this time.")] = "0",
    accept_divergence: Annotated[
        bool, Option("--accept-divergence", help="Allow new writes although earlier ones are not replayed.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List what would be redriven.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    by: options.By = None,
    note: options.Note = None,
) -> Exit:
    """Requeue dead runs with their journals and fresh budgets. A write in doubt is never repeated."""
    if not (named or everything or any(one is not None for one in (agent, reason, category, type, since, limit))):
        raise InvalidInput("Choose dead letters: name them, give a filter such as --reason, or say --all.")
    seconds = to_seconds(spread, "--spread")
    with Client() as client:
        letters = _choose(client, named, agent, reason, category, type, since, limit)
        if dry_run:
            _print(letters, json=False)
            tell(f"Would redrive {count(len(letters), 'run')}.")
            return Exit.DONE
        if letters and not (named or yes):
            _confirm(f"Redrive {count(len(letters), 'run')}?")

        redriven = 0
        for position, letter in enumerate(reversed(letters)):
            try:
                delay = seconds * position / len(letters)
                client.redrive(letter.id, delay=delay, accept_divergence=accept_divergence, by=by, note=note)
            except (Conflict, RunNotFound) as refusal:
                say(f"Skipped: {refusal}")
                continue
            redriven += 1
            if letter.reason == "write_in_doubt" and client.get(letter.id).in_doubt:
                say(f"{letter.id} still has a write in doubt. Without a probe it dies again: use runner dlq resolve.")
    tell(f"Redrove {count(redriven, 'run')}.")
    return Exit.REFUSED if named and redriven < len(letters) else Exit.DONE


@commands.command()
def resolve(
    run: options.RunId,
    applied: Annotated[str | None, Option(metavar="JSON", help="The write happened, with this result.")] = None,
    not_applied: Annotated[bool, Option("--not-applied", help="It did not happen, and may be made again.")] = False,
    step: Annotated[str | None, Option(metavar="STEP_KEY", help="Which write, if several are in doubt.")] = None,
    no_requeue: Annotated[bool, Option("--no-requeue", help="Leave the run dead.")] = False,
    by: options.By = None,
    note: options.Note = None,
) -> None:
    """Say what became of a write in doubt. Resolving the last one requeues the run."""
    if (applied is not None) == not_applied:
        raise InvalidInput("Give either --applied JSON or --not-applied.")
    finding = {"not_applied": True} if applied is None else {"applied": options.json_value(applied, "--applied")}
    with Client() as client:
        client.resolve(run_id := client._whole_id(run), **finding, step=step, requeue=not no_requeue, by=by, note=note)
        after = client.get(run_id)
    left = f", with {count(len(after.in_doubt), 'write')} still in doubt" if after.in_doubt else ""
    tell(f"Resolved as {'not ' * not_applied}applied. Run {run_id} is {after.status}{left}.")


def _choose(
    client: Client,
    named: list[str] | None,
    agent: str | None,
    reason: str | None,
    category: str | None,
    error_type: str | None,
    since: str | None,
    limit: int | None,
) -> list[RunSummary]:
    if not named:
        return client.dead_letters(
            agent=agent, reason=reason, category=category, type=error_type, since=_moment(since), limit=limit
        )
    if any(one is not None for one in (agent, reason, category, error_type, since, limit)):
        raise InvalidInput("Name runs or give filters, not both.")
    return [client.get(run_id) for run_id in dict.fromkeys(map(client._whole_id, named))]


def _moment(since: str | None) -> datetime | float | None:
    if since is None or "-" not in since[1:]:
        return None if since is None else to_seconds(since, "--since")
    try:
        return datetime.fromisoformat(since).astimezone()
    except ValueError:
        raise InvalidInput(f"--since is {since!r}. Write a duration such as 2h, or 2026-03-01T14:00.") from None


def _confirm(question: str) -> None:
    if not sys.stdin.isatty():
        say("To go ahead without being asked, add --yes.")
    typer.confirm(question, abort=True, err=True)


def _print(letters: list[RunSummary], json: bool) -> None:
    if json:
        return print_json(letters)
    from runner.cli.tables import print_dead_letters

    return print_dead_letters(letters)
