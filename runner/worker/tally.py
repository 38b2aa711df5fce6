"""What the children have reported, added up. It outlives them, so no count starts again when one is replaced."""

from collections import Counter
from collections.abc import Callable

from runner.worker.messages import Outcome, Report

MOST_SERIES = 1000
OTHER = "(other)"


class Tally:
    def __init__(self) -> None:
        self.outcomes = Counter[Outcome]()
        self.losses = Counter[str]()
        self.process_ends = Counter[str]()
        self.on_duration: Callable[[str, float], object] | None = None
        self._agents: set[str] = set()

    def add(self, report: Report) -> None:
        self.losses.update(report.losses)
        for outcome, count in report.outcomes.items():
            # Agents' names and categories are users' text, of which there may be no end.
            if outcome not in self.outcomes and len(self.outcomes) >= MOST_SERIES:
                outcome = outcome._replace(agent=OTHER, category=OTHER)
            self.outcomes[outcome] += count
            self._agents.add(outcome.agent)
        if self.on_duration:
            for agent, seconds in report.durations:
                self.on_duration(agent if agent in self._agents or len(self._agents) < MOST_SERIES else OTHER, seconds)

    def by_outcome(self) -> Counter[str]:
        totals = Counter[str]()
        for outcome, count in self.outcomes.items():
            totals[outcome.outcome] += count
        return totals
