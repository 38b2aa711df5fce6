"""The command that acts on a group of dead letters."""

import shlex
from collections.abc import Sequence

from persistence.model.records import DeadLetterGroup, to_iso
from runner.client.client import Client
from runner.client.filters import Chosen


def commands_for(groups: Sequence[DeadLetterGroup], chosen: Chosen, client: Client) -> dict[str, str]:
    """A command for each group, by its id. If only a part of a group was chosen, the command acts on that part."""
    cut = any(chosen.get(name) is not None for name in ("runs", "since", "until", "limit"))
    sizes = {group.id: group.count for group in (client.dead_letter_groups() if cut else groups)}
    named = client.dead_letters(**chosen) if chosen.get("runs") else []
    scope = _scope(chosen)

    def target(group: DeadLetterGroup) -> str:
        if group.count == 1:
            return group.latest_run
        if group.count == sizes.get(group.id):
            return f"--group {group.id}{scope}"
        if named:
            return " ".join(run.id for run in named if run.group == group.id)
        return f"--group {group.id}{scope} --since {to_iso(group.first)} --until {to_iso(group.last)}"

    return {group.id: f"runner dlq {_verb(group)} {target(group)}{_flags(group)}" for group in groups}


def _scope(chosen: Chosen) -> str:
    """A group spans all tenants and tags, so its command must repeat those filters."""
    words = [] if (tenant := chosen.get("tenant")) is None else ["--tenant", tenant]
    for name, value in (chosen.get("tags") or {}).items():
        words += "--tag", f"{name}={value}"
    return "".join(f" {shlex.quote(word)}" for word in words)


def _flags(group: DeadLetterGroup) -> str:
    return " --budget NAME=N" if group.reason == "over_budget" else ""


def _verb(group: DeadLetterGroup) -> str:
    if group.reason != "write_in_doubt":
        return "redrive"
    return "show" if group.count == 1 else "list"
