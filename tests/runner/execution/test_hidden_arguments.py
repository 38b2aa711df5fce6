"""Arguments whose JSON is equal may still differ: in a secret, in their class, or in what a serializer drops."""

from dataclasses import replace
from typing import Annotated

import pytest
from pydantic import BaseModel, PlainSerializer, SecretStr

from persistence.errors import Conflict
from persistence.model.digests import digest
from runner import branches, current_run, saga, step
from runner.execution.values.objects import SECRET_MASK
from runner.execution.values.snapshots import classes_in, describe
from tests.rigs.by_hand import fail_first_attempt


class Refund(BaseModel):
    cents: int


class Charge(BaseModel):
    cents: int


class Price(BaseModel):
    cents: Annotated[int, PlainSerializer(lambda cents: cents // 100)]


class Order(BaseModel):
    price: Price
    actions: list[Refund | Charge]


LOOK_ALIKE = pytest.mark.parametrize(
    ("one", "other"),
    [(Refund(cents=1), Charge(cents=1)), (SecretStr("1111"), SecretStr("2222")), (Price(cents=100), Price(cents=199))],
    ids=["class", "secret", "digits"],
)
WITH_OR_WITHOUT_A_KEY = pytest.mark.parametrize("key", [None, lambda action: "only"], ids=["plain", "keyed"])


@pytest.mark.parametrize("wrap", [lambda card: card, lambda card: ("card", [card])], ids=["alone", "nested"])
def test_secrets_are_different_keys(rig, strict, wrap):
    block = step(effect="once", key=wrap)(lambda card: card.get_secret_value())
    run = rig.run(lambda: [[block(SecretStr(card)) for card in "121"], fail_first_attempt()][0])
    assert (run.result, len(run.steps), rig.warnings(run)) == (["1", "2", "1"], 2, [])


def test_run_of_format_1_keeps_the_step_key_of_a_secret(rig):
    block = step(effect="once", name="block", key=lambda card: card)(lambda card: None)
    run_id, claim = rig.enqueue(lambda: block(SecretStr("1"))), rig.persister.claim
    rig.persister.claim = lambda *arguments: replace(claim(*arguments), format=1)
    assert rig.finish(run_id).steps[0].step_key == digest(run_id, "key", "block", SECRET_MASK)


@LOOK_ALIKE
def test_keyed_write_does_not_stand_for_a_look_alike_in_silence(rig, strict, one, other):
    apply = step(effect="once", key=lambda action: "only")(lambda action: "applied")

    def agent():
        apply(one)
        try:
            return apply(other)
        except Conflict as conflict:
            return str(conflict)

    run = rig.run(agent)
    assert "differs in action" in (run.result if strict else rig.objection(run))


@LOOK_ALIKE
@WITH_OR_WITHOUT_A_KEY
def test_approval_is_never_lent_to_a_look_alike(rig, one, other, key):
    rig.be_strict(isinstance(one, SecretStr))
    applied, actions = [], [one]
    apply = step(effect="once", approval=True, key=key)(lambda action: applied.append(action))
    run = rig.run(lambda: apply(actions[-1]))
    actions.append(other)
    rig.client.approve(run.id, run.waiting[0].id)
    run = rig.finish(run.id)
    assert (run.reason, "differs in action" in run.failure.message, applied) == ("replay_diverged", True, [])

    run = rig.redrive(run, accept_divergence=True)
    assert (run.status, applied) == ("waiting", [])
    rig.client.approve(run.id, run.waiting[0].id)
    assert (rig.finish(run.id).status, applied) == ("completed", [other])


@WITH_OR_WITHOUT_A_KEY
def test_secret_may_be_rotated_once_the_approved_write_is_done(rig, key):
    secrets = ["old"]
    apply = step(effect="once", approval=True, key=key)(lambda action: secrets.append("new"))
    notify = step(effect="once")(lambda: None)
    run = rig.run(lambda: [apply(SecretStr(secrets[-1])), fail_first_attempt(), notify()])
    rig.client.approve(run.id, run.waiting[0].id)
    assert (rig.finish(run.id).status, secrets) == ("completed", ["old", "new"])


def test_class_is_named_where_the_annotation_allows_several():
    order = Order(price=Price(cents=1), actions=[Charge(cents=1)])
    assert classes_in(order, Order | None, "order") == {"order.actions[0]": "Charge"}
    assert classes_in(Refund(cents=1), Refund | Charge, "action") == {"action": "Refund"}
    assert classes_in({"a": Refund(cents=1)}, None, "actions") == {"actions[a]": "Refund"}


def test_object_is_described_without_its_secrets_and_clients():
    class Account:
        def __init__(self):
            self._owner, self.api_key, self.code, self.client = "ann", "k", SecretStr("1"), object()
            self.url, self.headers = "postgres://ann:hunter2@db/shop", {"Authorization": "x"}

    assert describe(Account()) == {"api_key": SECRET_MASK, "url": SECRET_MASK}


@pytest.mark.parametrize("shared", [True, False], ids=["before_the_undo", "after_the_undo"])
def test_call_with_the_key_of_an_undone_write_replays_as_it_first_went(rig, strict, shared):
    opened, seen = [], []
    account = step(effect="once", key=lambda: "only", undo=lambda _: None)(lambda: opened.append(1) or len(opened))

    def share():
        seen.append(branches({"other": account})["other"])

    def agent():
        early = shared == (current_run().attempt == 1)  # as the timing of two branches may have it
        with pytest.raises(LookupError), saga():
            account()
            if early:
                share()
            raise LookupError
        if not early:
            share()
        fail_first_attempt()

    assert (rig.run(agent).status, seen) == ("completed", [1, 1] if shared else [2, 2])
