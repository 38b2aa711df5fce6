"""What a seed decides: the runs, the faults and their order. Where a fault finds the other runs is up to chance."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from persistence.model.options import NO_FLOW, Flow

LEASE_SECONDS = 3
FREEZE_SECONDS = 2 * LEASE_SECONDS

FAULTS = (
    *("kill-child", "freeze-child", "freeze-daemon", "kill-daemon"),
    *("restart-redis", "drop-replies", "spoil-logging", "drain-daemon"),
    *("redrive", "cancel", "cancel-with-undo", "purge", "pause", "erase"),
)
ONE_SERVER_ONLY = ("restart-redis", "drop-replies")
CLUSTER_FAULTS = (
    *(fault for fault in FAULTS if fault not in ONE_SERVER_ONLY),
    *("reshard", "fail-over", "kill-primary", "cut-connections"),
)
FOR_DEAD_LETTERS = ("redrive", "purge")
HOLDS = ("pay", "look_up", "finish")

SHARES = {"plain": 5, "limited": 3, "async": 3, "probed": 3, "retried": 2, "fan_out": 1, "sleeping": 2, "doomed": 1}
SHARES |= {"saga": 1, "undone": 1, "budgeted": 1, "approved": 2, "denied": 1}
BUDGET = 2  # of a "budgeted" order, which would pay on and on
PAYMENTS = dict.fromkeys([*SHARES, "light"], 1) | {"fan_out": 3, "saga": 2, "undone": 2, "budgeted": BUDGET}
PAYMENTS |= {"denied": 0, "revocable": 3}  # a "revocable" order is the bait of a cancel with undo
BAITS = ("plain", "async", "probed", "limited", "undone", "budgeted", "approved")
CENTS, MOST_APPROVED_CENTS = {"approved": 50, "denied": 500}, 100
LONGEST_PAUSE_SECONDS = 0.01

SERVICE, SERVICE_RUNNING = "catalogue", 3  # for the look-up of a "limited" order
RATED, RATED_CALLS_A_SECOND = "gazette", 4
METERED, METERED_WORDS_A_SECOND, WORDS_A_CALL = "oracle", 10, 3
SURVEYS_AT_ONCE, CALLS_A_SURVEY = 2, 3  # for each of those two services
TENANT_RUNNING = {"acme": 4, "initech": 2, "*": 2}
TENANT_STARTS_A_SECOND = {"initech": 5}
CROWD_TENANTS = ("acme", "acme", "initech")
CROWD_KEYS = 4  # of each tenant

TALK_HOLDS = ("spawned", "mid_answer", "taken", "told", "starting_over")
TURNS, TURNS_PER_GENERATION, TOKENS = 5, 2, 4
SPARE_MESSAGES = 2  # more than a talk takes, so they race with its end
PATIENCE_SECONDS = 0.05  # of a talk's `receive`. Messages come at about that interval.
CROWD_PER_TALK = 40


class Order(NamedTuple):
    input: dict
    flow: Flow

    @property
    def options(self):
        return self.flow._asdict() | ({"budget": {"cents": BUDGET}} if self.input["kind"] == "budgeted" else {})


LIGHT = Order({"kind": "light"}, NO_FLOW)


@dataclass(frozen=True)
class Round:
    """One fault. It is aimed at the bait, a run that is held at a chosen point, while the crowd is under way.

    A kill or a freeze also strikes the process of a talk that is held at `talk_hold`.
    """

    fault: str
    bait: Order
    crowd: list[Order]
    seed: float  # for the fault's own choices
    talk_hold: str
    light: int  # how many light runs join the crowd


def plan(seed, runs, faults, kinds=FAULTS, light=0):
    """Every kind of fault meets every hold in turn. The first of `kinds` starts inside a payment.

    `light` is the share of light runs in the crowd.
    """
    chance = random.Random(seed)

    def order(kind):
        return {"kind": kind, "pause": round(chance.uniform(0, LONGEST_PAUSE_SECONDS), 4)}

    def bait(number, fault, hold):
        """A tenant and a key of its own keep it from waiting for others, while others wait for it."""
        kind = "doomed" if fault in FOR_DEAD_LETTERS else chance.choice(BAITS)
        hold = "pay" if hold == "finish" and kind in ("doomed", "budgeted") else hold
        if fault == "cancel-with-undo":
            kind, hold = "revocable", "pay" if hold == "look_up" else hold
        if fault == "erase":  # an erased run's step in flight counts against no key or limit
            return Order(order("plain") | {"hold": hold}, NO_FLOW)
        return Order(order(kind) | {"hold": hold}, Flow(1, f"bait-{number}", "chat"))

    def in_crowd(kind, bait):
        tenant, key = chance.choice(CROWD_TENANTS), f"chat-{chance.randrange(CROWD_KEYS)}"
        flows = {
            NO_FLOW: 12,
            Flow(tenant=tenant): 2,
            Flow(chance.choice((2, 3)), chance.choice((tenant, None)), key): 3,
            Flow(tenant=bait.flow.tenant): 1,
            bait.flow: 2,
        }
        return Order(order(kind), *chance.choices(list(flows), list(flows.values())))

    aims = []
    for lap in range(faults // len(kinds) + 1):
        deck = [(kind, HOLDS[(lap + index) % len(HOLDS)]) for index, kind in enumerate(kinds)]
        aims += chance.sample(deck, len(deck))
    light_runs = range(round((runs - faults) * light))
    crowd = chance.choices(list(SHARES), list(SHARES.values()), k=runs - faults - len(light_runs))
    rounds = []
    for number, (fault, hold) in enumerate(aims[:faults]):
        held = bait(number, fault, hold)
        others = [in_crowd(kind, held) for kind in crowd[number::faults]]
        talk_hold = TALK_HOLDS[(number // len(kinds) + kinds.index(fault)) % len(TALK_HOLDS)]
        rounds.append(Round(fault, held, others, chance.random(), talk_hold, len(light_runs[number::faults])))
    return rounds
