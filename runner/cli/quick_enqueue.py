"""Parses a usual `runner enqueue` without Typer, which loads pydantic and would be a third of the command's time.

Scripts call this command once for each run. Help, a mistake, or an option that is not listed here is left to Typer.
"""

from typing import Any

from runner.cli.output import discard_stdout
from runner.cli.submission import submit

_SWITCHES = {"--wait": "wait", "--json": "json"}
_NAMED_AS_THEIR_FLAGS = ("key", "delay", "at", "queue", "tenant", "priority")
_OPTIONS = {"--from": "source", "--concurrency-key": "concurrency_key"} | {
    f"--{one}": one for one in _NAMED_AS_THEIR_FLAGS
}
_REPEATED = {"--budget": "budget", "--tag": "tag"}


def enqueue_quickly(arguments: list[str]) -> int | None:
    """The exit code, or None if nothing was done and Typer must decide."""
    if (parsed := parse(arguments)) is None:
        return None
    try:
        return submit(**parsed)
    except BrokenPipeError:
        discard_stdout()
        return 1  # as Typer exits after a broken pipe


def parse(arguments: list[str]) -> dict[str, Any] | None:
    if not all(map(str.isprintable, arguments)):
        return None
    options: dict[str, Any] = {}
    words, rest = [], iter(arguments)
    for word in rest:
        if word in _SWITCHES:
            options[_SWITCHES[word]] = True
        elif word in _OPTIONS and _OPTIONS[word] not in options and (value := next(rest, "-"))[:1] != "-":
            options[_OPTIONS[word]] = value
        elif word in _REPEATED and (value := next(rest, "-"))[:1] != "-":
            options.setdefault(_REPEATED[word], []).append(value)
        elif word.startswith("-"):
            return None
        else:
            words.append(word)
    return {"agent": words[0], "words": words[1:] or None, **options} if words else None
