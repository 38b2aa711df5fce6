"""The app that the daemons serve. Each order looks up, reserves and pays, in one of several ways.

Beside these orders it has conversations: a talk with its errands and its listener, and a family that is cancelled.
Its surveys call services that have a rate or a usage limit.
"""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from functools import partialmethod
from pathlib import Path

from runner import (
    App,
    ApprovalDenied,
    NotApplied,
    Retry,
    WaitExpired,
    current_run,
    emit,
    fan_out,
    receive,
    saga,
    send,
    sleep,
    spawn,
    start_over,
    step,
)
from tests.chaos.plan import (
    CALLS_A_SURVEY,
    CENTS,
    FREEZE_SECONDS,
    METERED,
    PATIENCE_SECONDS,
    PAYMENTS,
    RATED,
    SERVICE,
    TOKENS,
    TURNS,
    TURNS_PER_GENERATION,
    WORDS_A_CALL,
)
from tests.chaos.world import Deed, World

CALL_SECONDS = 0.025  # so that calls to the service meet
TOKEN_SECONDS = 0.01  # so that a part of an answer is in the stream when a fault comes
REFUND_PAUSE_SECONDS = 0.1  # so that a kill finds the refund in flight
MOST_CENTS = 20

world = World(Path.cwd())
log = logging.getLogger("shop")


class Declined(Exception):
    pass


class HostileHandler(logging.StreamHandler):
    def handle(self, record):
        world.misbehave()
        if record.levelno >= logging.WARNING:
            super().handle(record)


class HostileLogger:
    def _log(self, level, message, *, extra):
        world.misbehave()
        if level >= logging.WARNING:
            log.log(level, "%s %s", message, extra)

    debug = partialmethod(_log, logging.DEBUG)
    info = partialmethod(_log, logging.INFO)
    warning = partialmethod(_log, logging.WARNING)
    error = partialmethod(_log, logging.ERROR)


logging.basicConfig(level=logging.DEBUG, handlers=[HostileHandler()], format="%(created).3f %(process)d %(message)s")
app = App(logger=HostileLogger())
app.on("*")(lambda event: world.misbehave())


def act(what, pause, hold=None, item=0):
    """A call that takes a while, and takes effect halfway through."""
    log.info("About to %s", what)
    time.sleep(pause)
    deed = world.do(current_run(), what, item)
    if hold == what:
        world.hold(current_run())
        world.do(current_run(), "go_on")
    time.sleep(pause)
    return deed


@step(effect="read")
def look_up(pause: float, hold: str | None) -> Deed:
    return act("look_up", pause, hold)


@step(effect="read", service=SERVICE)
def look_up_under_limit(pause: float, hold: str | None) -> Deed:
    world.do(current_run(), "call")
    deed = act("look_up", pause + CALL_SECONDS, hold)
    world.do(current_run(), "hang_up")
    return deed


@step(effect="idempotent")
def reserve(pause: float) -> Deed:
    return act("reserve", pause)


@step(effect="once")
def pay(item: int, pause: float, hold: str | None) -> Deed:
    return act("pay", pause, hold, item)


@step(effect="once")
async def pay_async(item: int, pause: float, hold: str | None) -> Deed:
    return await asyncio.to_thread(act, "pay", pause, hold, item)


@step(effect="once")
def pay_at_second_attempt(item: int, pause: float, hold: str | None) -> Deed:
    if current_run().attempt == 1:
        raise NotApplied from ConnectionRefusedError()
    return act("pay", pause, hold, item)


def refund(payment, item, pause, hold):
    """A refund is the payment of a negative item, so it is held to all that a payment is."""
    pay(-1 - item, pause, hold)


@step(effect="once", undo=refund)
def pay_refundably(item: int, pause: float, hold: str | None) -> Deed:
    return act("pay", pause, None, item)  # the hold is for its refund


@step(effect="once", undo=lambda payment, item, pause, hold: refund(payment, item, REFUND_PAUSE_SECONDS, None))
def pay_revocably(item: int, pause: float, hold: str | None) -> Deed:
    return act("pay", pause, hold if item == 1 else None, item)  # one payment is before the hold, and one after


@step(effect="once", approval=True)
def pay_if_approved(item: int, pause: float, hold: str | None, cents: int) -> Deed:
    return act("pay", pause, hold, item)


@step(effect="once")
def pay_a_cent(item: int, pause: float, hold: str | None) -> Deed:
    current_run().add_usage(cents=1)
    return act("pay", pause, hold, item)


@step(effect="once")
async def pay_at_once(item: int) -> Deed:
    return world.do(current_run(), "pay", item)


def find_payment(item: int, pause: float, hold: str | None) -> Deed:
    if found := world.payment(current_run().id, item):
        return found
    raise NotApplied


# A probe is safe only if no worker sleeps through its wait.
@step(effect="once", reconcile=find_payment, reconcile_after=FREEZE_SECONDS + 1)
def pay_with_probe(item: int, pause: float, hold: str | None) -> Deed:
    return act("pay", pause, hold, item)


@app.agent(retry=Retry(base=0.05, cap=0.2))
def order(kind: str, pause: float, hold: str | None = None):
    world.do(current_run(), "begin")
    deeds = [(look_up_under_limit if kind == "limited" else look_up)(pause, hold), reserve(pause)]
    if kind == "async":
        return order_async(deeds, pause, hold)
    if kind == "fan_out":
        deeds += fan_out(lambda item: pay(item, pause, hold), range(PAYMENTS[kind]))
    elif kind in ("saga", "undone"):
        with suppress(Declined), saga():
            deeds += [pay_refundably(item, pause, hold) for item in range(PAYMENTS[kind])]
            if kind == "undone":
                raise Declined
    elif kind == "revocable":
        with saga():
            deeds += [pay_revocably(item, pause, hold) for item in range(PAYMENTS[kind])]
            if hold == "finish":  # while the saga is still open
                world.hold(current_run())
    elif kind in CENTS:
        with suppress(ApprovalDenied):
            deeds.append(pay_if_approved(0, pause, hold, CENTS[kind]))
    elif kind == "budgeted":
        deeds += [pay_a_cent(item, pause, hold) for item in range(MOST_CENTS)]
    else:
        deeds.append({"probed": pay_with_probe, "retried": pay_at_second_attempt}.get(kind, pay)(0, pause, hold))
    if kind == "sleeping":
        sleep(0.2)
    if kind == "doomed":
        raise ValueError("This order is meant to fail.")
    return [*deeds, act("finish", 0, hold)]


async def order_async(deeds, pause, hold):
    return [*deeds, await pay_async(0, pause, hold), await asyncio.to_thread(act, "finish", 0, hold)]


@app.agent
async def light(kind: str):
    """It is async because that takes about half the CPU."""
    world.do(current_run(), "begin")
    return [await pay_at_once(0), world.do(current_run(), "finish")]


@app.agent
async def tick():
    await pay_at_once(int(current_run().scheduled_at.timestamp()))


@step(effect="read", service=RATED, ignore="ticket")
def call_under_rate(number: int, ticket: int) -> None:
    world.do(current_run(), RATED, ticket)


@step(effect="read", service=METERED, ignore="ticket")
def call_under_usage_limit(number: int, ticket: int) -> None:
    world.do(current_run(), METERED, ticket)
    current_run().add_usage(words=WORDS_A_CALL)


@app.agent
def survey(service: str):
    for number in range(CALLS_A_SURVEY):
        ticket = secrets.randbelow(10**9)  # new in each pass, to tell which deeds belong to one call
        world.do(current_run(), "ask", ticket)
        (call_under_rate if service == RATED else call_under_usage_limit)(number, ticket)
        world.do(current_run(), "return", ticket)


def elsewhere(number):
    """The options of a child. All but the first get a key of their own, and so live in that key's shard."""
    return {"concurrency_key": f"{current_run().id}-{number}"} if number else {}


async def come_to(point, hold):
    if point == hold:
        await asyncio.to_thread(world.hold, current_run())


@step(effect="read")
async def answer(message: int, hold: str | None) -> None:
    for token in range(TOKENS):
        emit([message, token])
        await asyncio.sleep(TOKEN_SECONDS)
        await come_to("mid_answer", hold)


@app.agent
async def talk(listener: str, heard: list[int], hold: str | None = None):
    """For each message it streams an answer, spawns an errand and tells its listener."""
    for _ in range(TURNS_PER_GENERATION):
        try:
            message = await receive("chat", int, timeout=PATIENCE_SECONDS)
        except WaitExpired:
            message = await receive("chat", int)
        emit([message, "heard"])
        await come_to("taken", hold)
        await answer(message, hold)
        child = await spawn(errand, {"message": message}, **elsewhere(message))
        await come_to("spawned", hold)
        await send(listener, "chat", message)
        await come_to("told", hold)
        heard = [*heard, await child.result(int)]
        if len(heard) == TURNS:
            break
    else:
        await come_to("starting_over", hold)
        start_over({"listener": listener, "heard": heard})
    return heard


@app.agent
def errand(message: int):
    return message


@app.agent
def listen():
    return [receive("chat", int) for _ in range(TURNS)]


@app.agent
def family(depth: int, detached: bool = False):
    """Only a cancel ends it, unless it is detached. It spawns slowly, so the cancel may come at any point."""
    if detached:
        return sleep(1)
    for number, detach in enumerate((False, True, False) if depth else ()):
        spawn(family, {"depth": depth - 1, "detached": detach}, detach, **elsewhere(number))
        time.sleep(TOKEN_SECONDS)
    return receive("never")
