"""What a check can find, and what to do about each."""

import re

_KEEP_THE_PATH = 'To keep these runs on their old path, put the new one under `if changed("name"):`.'
_ACCEPT = "Or deploy, and then redrive them with --accept-divergence."

REMEDIES = {
    "unknown_agent": "Keep the agent, or give the renamed one its old name with name=. For another app's, use --queue.",
    "input_misfit": "Keep accepting the old input: give a new parameter a default, and keep a removed one.",
    "result_misfit": "Keep the result's type able to read what is stored: give a new field a default.",
    "changed_write": f"{_KEEP_THE_PATH} If both writes are wanted, redrive with --accept-divergence.",
    "skipped_write": f"{_KEEP_THE_PATH} If a step was only renamed, give it its old name with name=.",
    "skipped_answer": f"{_KEEP_THE_PATH} {_ACCEPT} A changed question is then asked again.",
    "changed_approval": f"Keep what the step gets as it was approved. {_ACCEPT} People are then asked again.",
    "lost_member": f"Keep the items and the names of the branches as they were. {_KEEP_THE_PATH}",
    "half_undone_saga": f"Let these runs finish their undoing first. {_KEEP_THE_PATH}",
    "write_in_doubt": f"Resolve the write before the deploy, or let it finish. {_KEEP_THE_PATH}",
    "new_doubt": "Let the write finish before the deploy, or resolve it afterwards with: runner dlq resolve",
    "clean_up": "Use a saga. If the clean-up undid nothing, redrive the runs with --accept-divergence.",
    "replay_warning": f"Do as the message says. {_KEEP_THE_PATH}",
    "raises": f"Mend the code, which gets the results that are stored. {_KEEP_THE_PATH}",
    "new_call": f"A check makes no call, so it cannot see past this one. {_KEEP_THE_PATH}",
    "undo_under_way": "A check calls no undo. Keep the undo as it is until these runs have finished it.",
    "timed_out": "Move what is slow or blocks into a step, or raise --timeout.",
    "kept_moving": "Check again.",
    "unreadable": "Look at the run with: runner show",
    "read_again": f"None, if the cost is acceptable. {_KEEP_THE_PATH}",
    "asked_again": f"Once that is answered, the run may diverge. {_KEEP_THE_PATH}",
    "answer_misfit": "Keep the type able to read the old answers, unless the people may answer differently now.",
    "write_left_behind": f"None, if the write may stand alone. {_KEEP_THE_PATH}",
}

# Every divergence is a `ReplayDiverged`, so only the words of its message tell the cause. A message with none of these
# is a replay warning, which stops a run in a strict app. tests/runner/checking/test_causes.py ties each phrase to the
# modules that write it.
_CAUSES = {
    "If it is the same write": "replay_warning",
    "already went ahead with other arguments": "changed_write",
    "was already made with this key and other arguments": "changed_write",
    "has not come to": "skipped_write",
    "A branch is gone": "lost_member",
    "has lost an item": "lost_member",
    "The approval of step": "changed_approval",
    "A saga is half undone": "half_undone_saga",
    "is to be undone, but": "half_undone_saga",
    "has been undone, but": "half_undone_saga",
    "does not fit its type": "result_misfit",
    "in answer to an error": "clean_up",
}


def cause_of(message: str) -> str:
    return next((cause for words, cause in _CAUSES.items() if words in message), "replay_warning")


def step_in(message: str) -> str:
    """The first step that the message names, or ""."""
    found = re.search(r"\b[Ss]tep (\S+)", message)
    return found[1].rstrip(".,") if found else ""
