"""What to do about a dead letter, or a group of them."""

from persistence.records import DeadLetterGroup, to_iso
from runner.cli.choices import Choice

_ADVICE = {
    "not_retryable": "The error is not one that passes. Fix its cause, then:",
    "retries_exhausted": "Every attempt failed. Once the cause has passed:",
    "crash_loop": "The run kills its process. Fix that, then:",
    "policy_denied": "A guardrail or a person refused the run. If the agent should handle that, change it, then:",
    "replay_diverged": "The agent took another path than its journal. Make it take the old one again, then:",
    "write_in_doubt": "A write may have gone out. Look at each run, and resolve it:",
}


def advice_for(reason: str | None) -> str:
    return _ADVICE.get(reason or "", "Nothing is in doubt. To go on from the last finished step:")


def command_for(group: DeadLetterGroup, choice: Choice) -> str:
    """Where a choice took only part of the group, the command keeps to the time of that part."""
    doubt = group.reason == "write_in_doubt"
    if group.count == 1:
        return f"runner dlq {'show' if doubt else 'redrive'} {group.latest}"
    command = f"runner dlq {'list' if doubt else 'redrive'}"
    narrowed = choice.named or choice.filters["since"] or choice.filters["until"] or choice.filters["limit"]
    window = f" --since {to_iso(group.first)} --until {to_iso(group.last)}" if narrowed else ""
    return f"{command} --group {group.id}{window}"
