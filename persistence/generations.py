"""Lets a run start over. Each start is a generation, with its own input and journal.

An earlier generation is kept for the retention time. It then goes, with the events, stream items and send keys of its
time, so a run that starts over does not grow. The entries of keyed writes stay for good, in a hash of their own, and
a later call with such a key fetches only its own.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from persistence.changes import BATCH_CHANGES, as_row, send_all_but_last_batch
from persistence.model.entries import Change, Lease
from persistence.model.payload import to_stored
from persistence.redis.scripts import Scripts, Verdict

_RUN_ID = re.compile(r"\b[0-9a-f]{20}\b")  # the endings of expired children stay only if the new input has their ids


class NextGeneration(NamedTuple):
    input: str
    carried: Sequence[Change]  # what the new journal begins with
    keyed_writes: Sequence[str]  # the fields of the present journal whose entries are kept for good


class Generations:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts

    def start_over(self, lease: Lease, receipt: str, next: NextGeneration, changes: Sequence[Change]) -> Verdict:
        owner = {"run_id": lease.run_id, "token": lease.token}
        vault = self._scripts.vault(lease.run_id)
        rows = send_all_but_last_batch(self._scripts, lease, changes)
        if next.keyed_writes:
            # The copies go ahead, in batches. They are of no effect while the journal still has the entries.
            self._scripts.call("record_backlog_if_owner", changes=rows, **owner)
            for start in range(0, len(next.keyed_writes), BATCH_CHANGES):
                self._scripts.call("keep_if_owner", fields=next.keyed_writes[start : start + BATCH_CHANGES], **owner)
            rows = []
        verdict: Verdict = self._scripts.call(
            "start_over_if_owner",
            receipt=receipt,
            input=to_stored(vault, next.input),
            named=_RUN_ID.findall(next.input),
            changes=rows,
            carried=[as_row(vault, change) for change in next.carried],
            **owner,
        ).verdict
        return verdict
