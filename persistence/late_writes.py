"""Writes that go on after their attempt has lost its run, by a cancel, a timeout or a lapsed lease.

Such a write is in doubt, yet its worker may be alive and about to report. The run's record names that worker for as
long as its heartbeat says so, to warn an operator. If someone resolves the write anyway, the worker's late report goes
into the history.
"""

import json
from typing import Any, NamedTuple

from persistence.model.entries import Entry, Fence, Lease
from persistence.model.events import detail
from persistence.model.records import to_microseconds
from persistence.redis.scripts import Scripts, Verdict

LONGEST_RESULT_IN_EVENT = 2000


class LateReport(NamedTuple):
    fence: Fence
    result: Entry | None  # None if the write did not apply
    plain_result: str  # as JSON for people to read
    generation: int


class LateWrites:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts

    def note_writer(self, lease: Lease, worker: str, seconds: float) -> None:
        terms = {"worker": worker, "lease": to_microseconds(seconds)}
        self._scripts.call("note_writer_if_in_doubt", run_id=lease.run_id, token=lease.token, **terms)

    def writer(self, run_id: str) -> str | None:
        """The live worker that is still inside one of the run's writes in doubt."""
        return self._scripts.call("read_writer", run_id=run_id).worker or None

    def report_if_overruled(self, run_id: str, report: LateReport) -> Verdict:
        """Follows a `lower_fence` without the lease, which does nothing if someone else has lowered the fence."""
        write, result = report.fence.entry, report.result
        vault = self._scripts.vault(run_id)
        event = {"step": write.name, "step_key": write.step_key, "applied": bool(result)}
        verdict: Verdict = self._scripts.call(
            "report_overruled",
            run_id=run_id,
            step_key=write.step_key,
            fence_token=report.fence.token,
            generation=report.generation,
            entry=result.encode(vault, compress=True) if result else "",
            detail=detail(vault, event | (result_field(report.plain_result) if result else {})),
        ).verdict
        return verdict


def result_field(text: str) -> dict[str, Any]:
    """A write's result, given as JSON, for an event. A long result is cut to the start of its JSON."""
    if len(text) > LONGEST_RESULT_IN_EVENT:
        return {"result_start": text[:LONGEST_RESULT_IN_EVENT]}
    return {"result": json.loads(text)}
