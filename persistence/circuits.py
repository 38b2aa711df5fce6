"""The circuits that all workers share, one for each service. Their rules are in lua/circuit_*.lua."""

import json
from dataclasses import dataclass, replace
from enum import Enum

from persistence.model.entries import Lease
from persistence.model.events import detail, encode_failure, outline_of_failure
from persistence.model.records import Failure, to_microseconds
from persistence.redis.scripts import Scripts, Verdict


class Passage(Enum):
    """What a call that approaches a circuit is told."""

    FREE = "free"
    PROBE = "probe"
    BARRED = "barred"


@dataclass(frozen=True, slots=True)
class Trouble:
    """A transient failure of a call to a service."""

    failure: Failure
    retry_after: float


class Circuits:
    def __init__(self, scripts: Scripts) -> None:
        self.unlimited: set[str] = set()  # the services that had no limit when this process last approached them
        self._scripts = scripts

    def approach(self, lease: Lease, service: str) -> Passage | None:
        """None unless `lease` is the run's current one."""
        reply = self._scripts.call("circuit_approach", run_id=lease.run_id, token=lease.token, service=service)
        if reply.verdict is not Verdict.OK:
            return None
        (self.unlimited.discard if reply.limited else self.unlimited.add)(service)
        return Passage(reply.passage)

    def report(self, lease: Lease, service: str, passage: Passage, trouble: Trouble | None) -> Verdict:
        """Report a call's `trouble`, or with None its success. REFUSED if the trouble is part of a known outage."""
        call = {"run_id": lease.run_id, "token": lease.token, "service": service, "probing": passage is Passage.PROBE}
        vault = self._scripts.vault(lease.run_id)
        if trouble is None:
            event = detail(vault, {"service": service})
            return Verdict(self._scripts.call("circuit_succeed", **call, detail=event).verdict)
        failure = replace(trouble.failure, chain=[])
        cause = failure.to_dict()
        reply = self._scripts.call(
            "circuit_fail",
            **call,
            retry_after=to_microseconds(trouble.retry_after),
            cause=encode_failure(vault, failure),
            cause_outline=json.dumps(outline_of_failure(cause)),
            detail=detail(vault, {"service": service, "cause": cause}),
        )
        return Verdict(reply.verdict)

    def give_up_probe(self, lease: Lease, service: str) -> None:
        """Let another call probe, if this attempt was chosen as the probe."""
        self._scripts.call("circuit_give_up_probe", token=lease.token, service=service)
