"""What a soak has seen, and the breaches that its checks have found."""

from collections import Counter
from dataclasses import dataclass, field

from runner.cli.output import Exit
from tests.chaos.checker import CHECKS
from tests.chaos.conversation_checker import FAMILY_CHECKS, TALK_CHECKS, family_pressure, talk_pressure
from tests.chaos.flow_checker import FLOW_CHECKS, held_by_pauses, pressure, started_in_pauses
from tests.chaos.meter_checker import METER_CHECKS, meter_pressure
from tests.chaos.store_checker import REMAINS_CHECKS, TICK_CHECKS

BREACHES = (
    *CHECKS,
    *FLOW_CHECKS,
    "starts during a pause",
    *METER_CHECKS,
    *TALK_CHECKS,
    *FAMILY_CHECKS,
    *TICK_CHECKS,
    *REMAINS_CHECKS,
    "keys of flow control left",
    "errors that the approver got",
    "daemons that ended unasked",
    "parts that did not finish",
)


@dataclass
class Findings:
    seen: Counter = field(default_factory=Counter)  # what the faults brought about
    breaches: dict = field(default_factory=lambda: {name: [] for name in BREACHES})
    runs_at_fault: set = field(default_factory=set)

    def add(self, run_id, case):
        for name, check in CHECKS.items():
            for breach in check(case):
                self._blame(name, run_id, breach)
        kinds = Counter(event.kind for event in case.events)
        failures = [event.caught_exception for event in case.events if event.kind == "failure_isolated"]
        self.seen.update(
            {
                "runs accepted": 1,
                "once effects": len(case.did("pay")),
                "attempts that lost their worker": sum(cause.category == "worker_lost" for cause in failures),
                "attempts that went on without the lease": _outlived(case),
                "runs that were in doubt": any(tenure.left_doubt for tenure in case.tenures),
                "doubts after a killed primary": sum(one.left_doubt and case.lost_a_write(one) for one in case.tenures),
                "doubts ended by a late report": kinds["step_reported_late"],
                "doubts ended by a probe": kinds["step_reconciled"],
                "doubts ended by the operator": kinds["step_resolved"],
                "runs cancelled": case.cancelled,
                "runs struck into a crash loop": any(event.get("reason") == "crash_loop" for event in case.events),
                "redrives": kinds["run_redriven"],
                "sagas undone": not case.undo_ordered and any(deed.item < 0 for deed in case.did("pay")),
                "cancels with undo": bool(case.undo_ordered),
                "writes undone after a cancel": sum(deed.item < 0 for deed in case.did("pay") if case.undo_ordered),
                "cancels with undo that lost a worker": bool(case.undo_ordered and failures),
                "payments approved": kinds["request_approved"],
                "payments denied": kinds["request_denied"],
                "decisions sent again": len(case.decisions[1:]),
                "runs stopped by their budget": any(cause.category == "over_budget" for cause in failures),
            }
        )

    def add_undisturbed(self, count):
        self.seen.update(dict.fromkeys(("runs accepted", "once effects", "light runs that were undisturbed"), count))

    def add_flow(self, cases, pauses=()):
        for run_id, breach in started_in_pauses(cases, pauses):
            self._blame("starts during a pause", run_id, breach)
        self.seen["runs that waited out a pause"] += held_by_pauses(cases, pauses)
        for name, check in FLOW_CHECKS.items():
            for run_id, breach in check(cases):
                self._blame(name, run_id, breach)
        self.seen.update(pressure(cases))

    def add_metering(self, metering):
        for name, check in METER_CHECKS.items():
            for run_id, breach in check(metering):
                self._blame(name, run_id, breach)
        self.seen.update(meter_pressure(metering))

    def add_conversations(self, talks, families):
        for cases, checks, pressure_of in (
            (talks, TALK_CHECKS, talk_pressure),
            (families, FAMILY_CHECKS, family_pressure),
        ):
            for case in cases:
                for name, check in checks.items():
                    for breach in check(case):
                        self._blame(name, case.run.id, breach)
                self.seen.update(pressure_of(case))

    def add_ticks(self, ticks):
        for name, check in TICK_CHECKS.items():
            self.breaches[name] += check(ticks)
        self.seen["ticks"] += len(ticks.runs)

    def add_remains(self, remains):
        for name, check in REMAINS_CHECKS.items():
            self.breaches[name] += check(remains)
        self.seen["runs erased"] += len(remains.erased)
        self.seen["plain texts in the dumps"] += sum(remains.plain_texts.values())

    def add_part(self, part):
        self.seen.update(part.seen)
        for name, breaches in part.breaches.items():
            self.breaches[name] += breaches

    def add_leftovers(self, keys):
        self.breaches["keys of flow control left"] += (f"key {key!r}: it outlasted every run" for key in keys)

    def add_ends(self, daemons, served):
        """A daemon that finds Redis away at its start is meant to exit. One that has served must outlast any fault."""
        for daemon in daemons:
            if daemon.returncode == Exit.UNREACHABLE and daemon.pid not in served:
                self.seen["daemons that started during an outage, and exited"] += 1
            else:
                breach = f"daemon {daemon.pid}: it exited with code {daemon.returncode}"
                self.breaches["daemons that ended unasked"].append(breach)

    def _blame(self, check, run_id, breach):
        self.breaches[check].append(f"run {run_id}: {breach}")
        self.runs_at_fault.add(run_id)


def _outlived(case):
    tenures = case.tenures
    late = {deed.attempt for deed in case.deeds if not any(tenure.covers(deed) for tenure in tenures)}
    return len(late)
