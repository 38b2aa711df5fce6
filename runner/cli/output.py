"""Plain output: messages on stderr, JSON on stdout, and the exit code."""

import io
import json
import os
import sys
from collections.abc import Iterable
from enum import IntEnum

from persistence.model.records import Record
from runner.display import plain_text


class Exit(IntEnum):
    DONE = 0
    REFUSED = 1
    BAD_INPUT = 2
    UNREACHABLE = 3
    WAITING = 4


def escape_unprintable() -> None:
    """Have stdout write what its encoding lacks as an escape, as stderr does, and not raise."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def discard_stdout() -> None:
    """After a broken pipe, as with `| head`, the flush at exit would fail too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def say(message: str) -> None:
    """Print a message for the person, on stderr."""
    print(plain_text.lines(message), file=sys.stderr, flush=True)


def tell(line: str) -> None:
    """Print a line of the command's result, on stdout."""
    print(plain_text.one_line(line), flush=True)


def print_json(records: Iterable[object]) -> None:
    for record in records:
        print(_strict_json(record.to_dict() if isinstance(record, Record) else record), flush=True)


def _strict_json(value: object) -> str:
    """JSON has no NaN or Infinity, which a read may be given. They become the strings "NaN" and "Infinity"."""
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=str))
