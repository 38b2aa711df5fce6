"""From a command line to its command."""

from pkgutil import resolve_name
from typing import Annotated

import typer

from runner.cli.output import Exit, say
from runner.cli.repeats import RepeatCheckingCommand

# Each command's module in this package, and its function or group there.
COMMANDS = {
    "worker": "worker:worker",
    "enqueue": "enqueue:enqueue",
    "send": "send:send",
    "show": "runs:show",
    "list": "runs:list_runs",
    "events": "runs:events",
    "stream": "following:stream",
    "result": "following:result",
    "status": "runs:status",
    "cancel": "runs:cancel",
    "erase": "erase:erase",
    "inbox": "inbox:inbox",
    "approve": "inbox:approve",
    "deny": "inbox:deny",
    "answer": "inbox:answer",
    "pause": "limits:pause",
    "unpause": "limits:unpause",
    "limit": "limits:commands",
    "schedule": "schedules:commands",
    "dashboard": "dashboard:dashboard",
    "check": "check:check",
    "doctor": "doctor:doctor",
    "upgrade": "upgrade:upgrade",
    "rekey": "rekey:rekey",
    "dlq": "dlq:commands",
}


def carry_out(arguments: list[str]) -> int | None:
    try:
        code: int | None = _parser(arguments)(
            [*arguments, "--help"] if arguments in ([], ["dlq"], ["limit"], ["schedule"]) else arguments,
            prog_name="runner",
            standalone_mode=False,
        )
    except typer.Abort:
        say("Nothing was changed.")
        return Exit.REFUSED
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        say(f"Error: {error.format_message()}\nSee '{context.command_path if context else 'runner'} --help'.")
        return Exit.BAD_INPUT
    return code


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version  # slow to import

        print(f"runner {version('runner')}")
        raise typer.Exit


def _global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Empty, since `--version` does its work in its own callback."""


def _parser(arguments: list[str]) -> typer.Typer:
    """A parser with only the requested command, if there is such a command. Importing the others is slow."""
    parser = typer.Typer(
        help="Run AI agents durably, and triage the runs that fail.",
        callback=_global_options,  # without one, Typer would take a lone command for the whole program
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        command = resolve_name(f"runner.cli.{COMMANDS[name]}")
        if isinstance(command, typer.Typer):
            parser.add_typer(command, name=name)
        else:  # -5 is a value, not an option
            parser.command(name, context_settings={"ignore_unknown_options": name in ("answer", "send")})(command)
    for group in (parser, *(one.typer_instance for one in parser.registered_groups)):
        for registered in group.registered_commands if group else ():
            registered.cls = RepeatCheckingCommand
    return parser
