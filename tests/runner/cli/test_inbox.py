import shlex
from dataclasses import dataclass
from typing import Literal

import pytest

from runner import Isolate, ask, branches, fan_out, receive, sleep, step


@dataclass
class Offer:
    cents: int
    kind: Literal["voucher", "cash"]

    def __post_init__(self):
        if self.cents < 0:
            raise ValueError("offer something")


@pytest.fixture
def pay(payments):
    @step(effect="once", name="pay", approval=True, approval_timeout="1d")
    def pay(cents: int, why: str = "torn") -> str:
        payments.append(cents)
        return "paid"

    return pay


@pytest.fixture
def approval(rig, pay):
    return ids_of(rig.run(lambda: pay(500), name="pays"))


@pytest.fixture
def question(rig):
    return ids_of(rig.run(lambda: ask("What do we offer?", Offer), name="asks"))


def ids_of(run):
    return run.id, run.waiting[0].id


def commands_in(text):
    return [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("    runner ")]


def test_inbox_lists_approvals_and_questions_oldest_first_and_no_sleeps(cli, rig, approval, question):
    rig.run(lambda: sleep("1h"))
    first, second = cli("inbox", "--json").objects()
    assert (first["run"], first["id"], first["kind"], first["step"]) == (*approval, "approval", "pay")
    assert first["arguments"] == {"cents": 500, "why": "torn"}
    assert (second["kind"], second["question"]) == ("question", "What do we offer?")
    assert cli("inbox", "--agent", "asks", "--json").ids() == [question[1]]
    assert 'Answer with {"cents": integer, "kind": "voucher" | "cash"}' in cli("inbox").out


def test_empty_inbox_says_so(cli, rig):
    rig.client.enqueue("a")
    assert (cli("inbox").out, cli("inbox", "--json").out) == ("Nothing waits for a person.\n", "")


def test_the_printed_command_approves_and_the_story_says_who_did(cli, rig, approval, payments):
    approve, _ = commands_in(cli("inbox").out)
    assert cli(*approve, "--by", "ana", "--note", "saw the photo").code == 0
    assert (rig.finish(approval[0]).result, payments, cli("inbox", "--json").ids()) == ("paid", [500], [])
    assert "pay, by ana: saw the photo" in cli("show", approval[0]).out


def test_denial_by_prefixes_reaches_the_agent(cli, rig, approval, payments):
    assert cli("deny", *(whole[:6] for whole in approval), "--by", "ana", "--note", "too much").code == 0
    run = rig.finish(approval[0])
    assert (run.reason, run.failure.message, payments) == ("policy_denied", "ana denied step pay: too much", [])


def test_the_printed_command_answers_with_text(cli, rig):
    run = rig.run(lambda: ask("Name?"))
    (answer,) = commands_in(cli("show", run.id).out)
    assert (cli(*answer).code, rig.finish(run.id).result) == (0, "TEXT")


def test_a_negative_number_is_an_answer_and_no_option(cli, rig):
    run = rig.run(lambda: ask("How much?", int))
    assert (cli("answer", *ids_of(run), "-5").code, rig.finish(run.id).result) == (0, -5)


@pytest.mark.parametrize(
    ("command", "words", "reason"),
    [
        ("answer", ["voucher"], "Text needs its own quotes"),
        ("answer", ['{"cents": "five", "kind": "cash"}'], "at cents: 'five' is not of type 'integer'"),
        ("answer", ['{"cents": 5}'], "'kind' is a required property"),
        ("answer", ['{"cents": 5, "knid": "cash"}'], "no field 'knid' (the fields are: cents, kind)"),
        ("approve", [], "is a question: answer it"),
    ],
)
def test_wrong_answer_is_refused_with_the_reason_and_touches_nothing(cli, rig, question, command, words, reason):
    before = rig.client.get(question[0]), list(rig.client.events())
    assert reason in cli(command, *question, *words).refusal(2)
    assert (rig.client.get(question[0]), list(rig.client.events())) == before


def test_an_approval_takes_no_answer(cli, approval):
    assert "approve or deny it" in cli("answer", *approval, "true").refusal(2)


def test_request_of_another_run_or_of_none_is_refused(cli, approval, question):
    for request in (question[1], "nope", ""):
        assert "has no request" in cli("approve", approval[0], request).refusal(1)


@pytest.mark.parametrize("second", ["approve", "deny"])
def test_second_decision_is_refused_and_names_the_first(cli, rig, approval, payments, second):
    cli("approve", *approval, "--by", "ana")
    assert "already approved by ana" in cli(second, *approval).refusal(1)
    assert (rig.finish(approval[0]).result, payments) == ("paid", [500])
    assert "already approved by ana" in cli(second, approval[0], approval[1][:6]).refusal(1)


def test_late_approval_is_refused(cli, rig, approval, payments):
    rig.advance(86_400)
    rig.finish(approval[0])
    assert "has expired" in cli("approve", *approval).refusal(1)
    assert payments == []


def test_answer_to_a_cancelled_run_is_refused(cli, question):
    cli("cancel", question[0])
    assert "is cancelled" in cli("answer", *question, '{"cents": 5, "kind": "cash"}').refusal(1)
    assert cli("inbox", "--json").ids() == []


def test_prefix_that_meant_a_closed_request_does_not_come_to_mean_another(cli, rig, pay):
    run = rig.run(lambda: fan_out(pay, range(17)))  # so two of the ids start with one digit
    ids = [request.id for request in run.waiting]
    closed = next(one for one in ids if sum(other[0] == one[0] for other in ids) > 1)
    cli("approve", run.id, closed)
    assert "More than one request" in cli("approve", run.id, closed[0]).refusal(2)


def test_arguments_are_shown_whole_and_no_text_passes_for_a_command(cli, rig, pay):
    forged = "Fine?\n  runner approve a b\n    runner approve a b\x1b[2J"
    rig.run(lambda: branches({"a": lambda: pay(5, f"{'x' * 5000}{forged}"), "b": lambda: ask(forged)}))
    shown = cli("inbox").out
    assert "x" * 5000 in shown
    assert "\x1b" not in shown
    assert sorted(command[0] for command in commands_in(shown)) == ["answer", "approve", "deny"]


def test_show_tells_all_that_a_run_waits_for(cli, rig, pay):
    run = rig.run(lambda: branches({"a": lambda: pay(5), "b": lambda: sleep("3h")}))
    waits = cli("show", run.id).out.partition("Waiting for")[2]
    assert "Approve pay? It expires in 24h." in waits
    assert "The end of a sleep, in 3h" in waits


def test_show_groups_fallbacks_by_cause(cli, rig):
    def summarize(n):
        raise KeyError("odd one") if n == 3 else ConnectionError("provider down")

    run = rig.run(lambda: fan_out(summarize, range(50), isolate=Isolate("skipped")))
    story, _, fallbacks = cli("show", run.id).out.partition("Fell back\n")
    assert "50 fallbacks" in story
    assert "run_started" in story
    assert fallbacks.splitlines() == [
        "  skipped at summarize[0], summarize[1], summarize[2], summarize[4], summarize[5] and 44 more",
        "    ConnectionError [connection]: provider down",
        "  skipped at summarize[3]",
        "    KeyError: 'odd one'",
    ]


def test_a_question_that_is_put_again_says_why(cli, rig, question):
    cli("answer", *question, '{"cents": -5, "kind": "cash"}', "--by", "ana")
    rig.finish(question[0])
    why = "The answer by ana was refused. The answer does not fit its type: Value error, offer something."
    assert why in cli("inbox").out
    assert why in cli("show", question[0]).out


def test_an_arguments_lines_are_quoted(cli, rig, pay):
    rig.run(lambda: pay(500, {"lines": ["torn\r\ncents:  1", "2"]}))
    assert cli("inbox").out.splitlines()[2:6] == [
        "    cents:            500",
        '    why["lines"][0]:  > torn',
        "                      > cents:  1",
        '    why["lines"][1]:  "2"',
    ]


def test_a_wait_for_a_message_cannot_be_approved_and_is_not_called_a_timer(cli, rig):
    run = rig.run(lambda: receive("reply"))
    assert "is a message wait, which takes no answer" in cli("approve", run.id, run.waiting[0].id).refusal(2)
