"""What a seed decides: the runs, the faults and their order. Where a fault finds the other runs is up to chance."""

import random
from dataclasses import dataclass

LEASE_SECONDS = 3
FREEZE_SECONDS = 2 * LEASE_SECONDS

FAULTS = (
    *("kill-child", "freeze-child", "freeze-daemon", "kill-daemon"),
    *("restart-redis", "drop-replies", "spoil-logging", "drain-daemon"),
)
HOLDS = ("pay", "look_up", "finish")

SHARES = {"plain": 8, "async": 3, "probed": 3, "retried": 2, "fan_out": 1, "sleeping": 2, "doomed": 1}
PAYMENTS = dict.fromkeys(SHARES, 1) | {"fan_out": 3}
LONGEST_PAUSE_SECONDS = 0.01


@dataclass(frozen=True)
class Round:
    """One fault. It is aimed at the bait, a run that is held at a chosen point, while the crowd is under way."""

    fault: str
    bait: dict
    crowd: list[dict]
    seed: float  # for the fault's own choices


def plan(seed, runs, faults, kinds=FAULTS):
    """Every kind of fault meets every hold in turn. The first of `kinds` starts inside a payment."""
    chance = random.Random(seed)

    def order(kind):
        return {"kind": kind, "pause": round(chance.uniform(0, LONGEST_PAUSE_SECONDS), 4)}

    aims = []
    for lap in range(faults // len(kinds) + 1):
        deck = [(kind, HOLDS[(lap + index) % len(HOLDS)]) for index, kind in enumerate(kinds)]
        aims += chance.sample(deck, len(deck))
    crowd = [order(kind) for kind in chance.choices(list(SHARES), list(SHARES.values()), k=runs - faults)]
    baits = ("plain", "async", "probed")
    return [
        Round(fault, order(chance.choice(baits)) | {"hold": hold}, crowd[number::faults], chance.random())
        for number, (fault, hold) in enumerate(aims[:faults])
    ]
