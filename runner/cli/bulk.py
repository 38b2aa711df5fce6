"""An action on many dead letters at the terminal: the question, the progress bar and the report."""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from persistence.errors import StoreUnavailable
from persistence.records import Handled, Skipped
from runner.choosing import Chosen
from runner.cli.choices import Choice
from runner.cli.letters import print_dead_letters, print_groups
from runner.cli.output import Exit, count, say, tell
from runner.client import Client

GROUPS_SHOWN = 10
RUNS_LISTED = 20


class Verb(NamedTuple):
    present: str
    past: str
    warning: str
    about_doubt: str
    about_status: str


REDRIVE = Verb(
    "redrive", "Redrove", "", "See: runner dlq list --reason write_in_doubt", "only a dead run can be redriven"
)
PURGE = Verb("purge", "Purged", " for good", "Resolve first, or add --force.", "only a dead letter can be purged")


def carry_out(
    client: Client, verb: Verb, action: partial[Handled], choice: Choice, *, dry_run: bool, ask: bool
) -> Exit:
    chosen = choice.among(client)
    if dry_run or ask:
        chosen = _show(client, chosen, ask=not dry_run, verb=verb)
    handled = _with_progress(verb, lambda progress: action(all=True, dry_run=dry_run, progress=progress, **chosen))

    did, forgot = (f"Would {verb.present}", "forget") if dry_run else (verb.past, "forgot")
    forgotten = f", and {forgot} {count(handled.forgotten, 'step')}" if action.keywords.get("forget") else ""
    tell(f"{did} {count(handled.done, 'run')}{forgotten}.")
    for skipped in handled.skipped:
        say(f"{'Would skip' if dry_run else 'Skipped'} {_explain(skipped, verb)}")
    return Exit.REFUSED if choice.named and handled.skipped else Exit.DONE


def _show(client: Client, chosen: Chosen, verb: Verb, *, ask: bool) -> Chosen:
    """Returns the choice narrowed to what was shown, since more may die while the operator thinks."""
    groups = client.dead_letter_groups(**chosen)
    total = sum(group.count for group in groups)
    if total > RUNS_LISTED:
        print_groups(groups, GROUPS_SHOWN)
    else:
        print_dead_letters(client.dead_letters(**chosen))
    if not ask:
        return chosen
    if not groups:
        return Chosen(runs=[])
    if not sys.stdin.isatty():
        say("To go ahead without being asked, add --yes.")
    typer.confirm(f"{verb.present.title()} {count(total, 'run')}{verb.warning}?", abort=True, err=True)
    return chosen | Chosen(since=min(group.first for group in groups), until=max(group.last for group in groups))


def _with_progress(verb: Verb, action: Callable[[Callable[[Handled], None]], Handled]) -> Handled:
    console, done = Console(stderr=True), 0
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("", total=None)

    def advance(so_far: Handled) -> None:
        nonlocal done
        done = so_far.done
        bar.update(task, total=so_far.chosen, completed=done + sum(skipped.count for skipped in so_far.skipped))

    try:
        with bar:
            return action(advance)
    except (KeyboardInterrupt, StoreUnavailable):
        say(f"Stopped. {verb.past} at least {count(done, 'run')}. It is safe to give the command again.")
        raise


def _explain(skipped: Skipped, verb: Verb) -> str:
    why = {
        "in_doubt": f"with a write in doubt. {verb.about_doubt}",
        "died_again": "that someone else redrove, and that died again.",
        "missing": "that someone else purged.",
        "forget_names_a_write": "in which --forget names a write. Only reads and fallbacks can be forgotten.",
    }.get(skipped.why, f"now {skipped.why}: {verb.about_status}.")
    more = f" and {skipped.count - len(skipped.runs):,} more" if skipped.count > len(skipped.runs) else ""
    return f"{count(skipped.count, 'run')} {why}\n  {' '.join(skipped.runs)}{more}"
