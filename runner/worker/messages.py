"""What the supervisor and a child say to each other.

The child gets its `Orders`, loads the app, and answers with the app's `Settings` or with a `RunnerError`. The
supervisor says which `Settings` hold. From then on the child sends `Report`s, and may get a `Command`.
"""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from persistence.scripts import Verdict


@dataclass(frozen=True)
class Orders:
    app: str
    queues: tuple[str, ...]
    threads: int
    quiet: bool  # a progress bar has the terminal
    log_lock: int  # a file descriptor
    worker: str = ""
    suspects: tuple[str, ...] = ()  # if there are any, the child makes one attempt of each, and exits


class Command(Enum):
    DRAIN = "drain"
    STOP = "stop"


class Outcome(NamedTuple):
    """How an attempt, or an isolated part of one, ended."""

    agent: str
    outcome: str
    reason: str
    category: str


@dataclass(frozen=True)
class Report:
    """A child's state, and what has happened since its last report."""

    in_touch: bool
    leaving: bool
    running: int
    stuck_threads: int
    outcomes: dict[Outcome, int]
    durations: list[tuple[str, float]]
    suspects: list[tuple[str, Verdict]]
    losses: dict[str, int]
    cleared: bool = False  # its one suspect has finished a step
    last: bool = False  # it has given up its runs, so its end is no crash
