"""What a check says about a run, and about all runs with one cause."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from persistence.model.records import Record
from runner.checking.causes import REMEDIES

Verdict = Literal["diverges", "cannot_tell", "warns", "already_dead"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)  # the gravest first


class Finding(NamedTuple):
    verdict: Verdict
    cause: str  # a key of `REMEDIES`
    message: str
    subject: str = ""  # a step or a type of error. Only findings with the same subject are grouped.


class Checked(NamedTuple):
    run_id: str
    agent: str
    findings: list[Finding]


@dataclass(frozen=True)
class Group(Record):
    """The runs of one agent with one finding. `message` is that of the first."""

    verdict: Verdict
    cause: str
    agent: str
    message: str
    remedy: str
    count: int
    runs: list[str]


def grouped(results: Iterable[Checked]) -> list[Group]:
    """The gravest first, and then the largest."""
    members: dict[tuple[Verdict, str, str, str], dict[str, str]] = {}  # for each group, the messages by run
    for run_id, agent, findings in results:
        for verdict, cause, message, subject in findings:
            members.setdefault((verdict, cause, agent, subject), {}).setdefault(run_id, message)
    groups = (
        Group(verdict, cause, agent, next(iter(runs.values())), REMEDIES[cause], len(runs), list(runs))
        for (verdict, cause, agent, _), runs in members.items()
    )
    return sorted(groups, key=lambda one: (VERDICTS.index(one.verdict), -one.count, one.agent, one.cause))
