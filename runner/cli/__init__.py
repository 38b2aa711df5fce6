"""The `runner` command."""

import os
import sys
from typing import NoReturn

import typer

from persistence.errors import InvalidInput, RunnerError, StoreUnavailable
from runner.cli import dashboard, dlq, doctor, enqueue, inbox, runs, worker
from runner.cli.output import Exit, say

cli = typer.Typer(
    help="Run AI agents durably, and triage the runs that fail.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
cli.command()(worker.worker)
cli.command()(enqueue.enqueue)
cli.command()(runs.show)
cli.command("list")(runs.list_runs)
cli.command()(runs.events)
cli.command()(runs.status)
cli.command()(runs.cancel)
cli.command()(inbox.inbox)
cli.command()(inbox.approve)
cli.command()(inbox.deny)
cli.command(context_settings={"ignore_unknown_options": True})(inbox.answer)  # -5 is an answer, not an option
cli.command()(dashboard.dashboard)
cli.command()(doctor.doctor)
cli.add_typer(dlq.commands, name="dlq")


def main() -> NoReturn:
    sys.exit(run(sys.argv[1:]))


def run(arguments: list[str]) -> int:
    """Carry out a command line, and return its exit code."""
    try:
        code: int | None = cli(
            [*arguments, "--help"] if arguments in ([], ["dlq"]) else arguments,
            prog_name="runner",
            standalone_mode=False,
        )
        sys.stdout.flush()
    except RunnerError as error:
        say(f"Error: {error}")
        return exit_code(error)
    except typer.Abort:
        say("Nothing was changed.")
        return Exit.REFUSED
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        say(f"Error: {error.format_message()}\nSee '{context.command_path if context else 'runner'} --help'.")
        return Exit.BAD_INPUT
    except BrokenPipeError:  # as after `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.DONE
    return code or Exit.DONE


def exit_code(error: RunnerError) -> Exit:
    if isinstance(error, StoreUnavailable):
        return Exit.UNREACHABLE
    return Exit.BAD_INPUT if isinstance(error, InvalidInput) else Exit.REFUSED
