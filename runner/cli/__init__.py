"""The `runner` command."""

import gc
import sys
from collections.abc import Callable
from typing import NoReturn

from persistence.errors import InvalidInput, RunnerError, StoreUnavailable
from runner.cli.output import Exit, discard_stdout, escape_unprintable, say
from runner.client.incomplete import on_incomplete
from runner.gc_tuning import collect_less_often


def main() -> NoReturn:
    collect_less_often()
    escape_unprintable()
    code = run(sys.argv[1:])
    gc.freeze()  # or Python would spend a fifth of a short command on taking its modules apart
    sys.exit(code)


def run(arguments: list[str]) -> int:
    """Carry out a command line, and return its exit code."""
    return exit_code_of(lambda: _carry_out(arguments))


def _carry_out(arguments: list[str]) -> int | None:
    if arguments[:1] == ["enqueue"]:
        from runner.cli.quick_enqueue import enqueue_quickly

        if (code := enqueue_quickly(arguments[1:])) is not None:
            return code
    from runner.cli.parsing import carry_out  # imported here, so that a supervisor never loads Typer

    return carry_out(arguments)


def exit_code_of(command: Callable[[], int | None]) -> int:
    gaps: set[str] = set()

    def note_gap(message: str) -> None:
        if message not in gaps:
            gaps.add(message)
            say(f"Warning: {message}")

    try:
        with on_incomplete(note_gap):
            code = command()
        sys.stdout.flush()
    except RunnerError as error:
        say(f"Error: {error}")
        if gaps or isinstance(error, StoreUnavailable):  # what was not found may be in a shard that is down
            return Exit.UNREACHABLE
        return Exit.BAD_INPUT if isinstance(error, InvalidInput) else Exit.REFUSED
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        discard_stdout()
        return Exit.DONE
    return Exit.UNREACHABLE if gaps else code or Exit.DONE
