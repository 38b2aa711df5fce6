"""What to do about a dead letter, or a group of them."""

from collections.abc import Sequence

from persistence.records import DeadLetterGroup, to_iso
from runner.choosing import Chosen
from runner.client import Client

_ADVICE = {
    "not_retryable": "A retry would not help. Fix the cause, then:",
    "retries_exhausted": "Every attempt failed. Once the cause has passed:",
    "crash_loop": "The run kills its process. Fix that, then:",
    "policy_denied": "A guardrail or a person refused. Make the agent handle that, then:",
    "replay_diverged": "The agent left the path in its journal. Restore that path, then:",
    "write_in_doubt": "A write may have gone out. Look at each run, and resolve it:",
}


def advice_for(reason: str | None) -> str:
    return _ADVICE.get(reason or "", "Nothing is in doubt. To go on from the last finished step:")


def commands_for(groups: Sequence[DeadLetterGroup], chosen: Chosen, client: Client) -> dict[str, str]:
    """By group id. Where only a part of a group was chosen, its command keeps to that part."""
    cut = any(chosen.get(name) is not None for name in ("runs", "since", "until", "limit"))
    sizes = {group.id: group.count for group in (client.dead_letter_groups() if cut else groups)}
    named = client.dead_letters(**chosen) if chosen.get("runs") else []

    def target(group: DeadLetterGroup) -> str:
        if group.count == 1:
            return group.latest
        if group.count == sizes.get(group.id):
            return f"--group {group.id}"
        if named:
            return " ".join(run.id for run in named if run.group == group.id)
        return f"--group {group.id} --since {to_iso(group.first)} --until {to_iso(group.last)}"

    return {group.id: f"runner dlq {_verb(group)} {target(group)}" for group in groups}


def _verb(group: DeadLetterGroup) -> str:
    if group.reason != "write_in_doubt":
        return "redrive"
    return "show" if group.count == 1 else "list"
