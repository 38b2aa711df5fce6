import shlex
from collections import Counter
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from persistence.errors import StoreRefused
from persistence.queries.runs import Queries
from persistence.store import Store
from runner import step


def test_list_shows_causes_latest_first(cli, rig, dead):
    first, second = dead(), dead(ConnectionError("reset"))
    rig.run(lambda: None)
    assert cli("dlq", "list", "--json").ids() == [second, first]
    assert "ConnectionError [connection]: reset" in cli("dlq", "list").out
    assert cli("dlq", "list", first[:8], first, "--json").ids() == [first]
    assert cli("dlq", "show", first, "--json").ids() == [first]


@pytest.mark.parametrize(
    "choice",
    ["--agent net", "--reason retries_exhausted", "--category connection", "--type ConnectionError", "--limit 1"],
)
def test_a_filter_chooses_what_is_listed_and_redriven(cli, dead, choice):
    other, chosen = dead(), dead(ConnectionError(), name="net")
    assert cli("dlq", "list", *choice.split(), "--json").ids() == [chosen]
    assert cli("dlq", "redrive", *choice.split(), "--yes").out == "Redrove 1 run.\n"
    assert cli("dlq", "list", "--json").ids() == [other]


def test_since_is_a_duration_or_a_time_of_death(cli, rig, dead):
    rig.store.scripts.clock_shift = -7200
    old = dead()
    rig.store.scripts.clock_shift = 0
    new = dead()
    assert cli("dlq", "list", "--since", "1h", "--json").ids() == [new]
    assert cli("dlq", "list", "--since", "2001-01-01T12:00", "--json").ids() == [new, old]


@pytest.mark.parametrize("when", ["20260301", "1772330400", "02:10", "yesterday"])
def test_a_time_is_never_taken_for_seconds_ago(cli, dead, when):
    run_id = dead()
    assert "2026-03-01T14:00" in cli("dlq", "purge", "--since", when, "--yes").refusal(2)
    assert cli("dlq", "list", "--since", "3600", "--json").ids() == [run_id]


def test_since_after_until_is_refused(cli):
    assert "Swap them" in cli("dlq", "list", "--since", "1h", "--until", "2h").refusal(2)


def test_a_unique_prefix_stands_for_a_group(cli, rig, dead):
    runs = {rig.client.get(run_id).group: run_id for run_id in (dead(name=f"agent{n}") for n in range(17))}
    ((shared, _),) = Counter(group[0] for group in runs).most_common(1)
    assert "More than one group" in cli("dlq", "purge", "--group", shared, "--yes").refusal(2)
    assert cli("dlq", "list", "--group", min(runs)[:9], "--json").ids() == [runs[min(runs)]]
    assert cli("dlq", "list", "--group", "", "--json").ids() == []


@pytest.mark.parametrize("command", ["export", "redrive --yes"])
def test_a_mistyped_filter_does_not_pass_in_silence(cli, dead, command):
    dead()
    assert "No dead letters match, of 1" in cli("dlq", *command.split(), "--reason", "not-retryable").err


def test_a_long_list_is_cut_for_people_only(cli, dead, monkeypatch):
    monkeypatch.setattr("runner.cli.dlq.SHOWN_BY_DEFAULT", 1)
    oldest, _ = dead(), dead()
    done = cli("dlq", "list")
    assert oldest not in done.out
    assert "--all" in done.err
    assert oldest in cli("dlq", "list", "--all").out
    assert oldest in cli("dlq", "list", "--json").ids()


@pytest.mark.parametrize(("answer", "code", "status"), [("y\n", 0, "queued"), ("n\n", 1, "dead"), ("", 1, "dead")])
def test_redrive_by_filter_asks_first(cli, rig, dead, answer, code, status):
    run_id = dead()
    assert cli("dlq", "redrive", "--all", stdin=answer).code == code
    assert rig.client.get(run_id).status == status


def test_a_dry_run_changes_nothing(cli, rig, dead):
    run_id = dead()
    assert run_id in cli("dlq", "redrive", "--all", "--dry-run", "--yes").out
    assert rig.client.get(run_id).status == "dead"


def test_spread_spaces_the_starts_oldest_first(cli, rig, dead):
    first, second = dead(), dead()
    cli("dlq", "redrive", "--all", "--yes", "--spread", "10h")
    run = rig.client.get(second)
    assert round((run.due_at - run.created_at).total_seconds() / 3600) == 5
    assert rig.attempt(first).attempt == 2


def test_a_named_run_that_is_not_dead_is_skipped_with_exit_1(cli, rig, dead):
    run_id = dead()
    done = cli("dlq", "redrive", rig.run(lambda: None).id, run_id)
    assert (done.code, rig.client.get(run_id).status) == (1, "queued")
    assert "Only a dead run" in done.err


def test_redrive_warns_of_a_doubt_and_does_not_repeat_the_write(cli, rig, in_doubt, payments):
    assert "runner dlq resolve" in cli("dlq", "redrive", in_doubt).err
    assert (rig.finish(in_doubt).reason, payments) == ("write_in_doubt", [5])


@pytest.mark.parametrize(
    ("finding", "result", "paid"), [(["--applied", '"rf_1"'], "rf_1", [5]), (["--not-applied"], "paid again", [5, 5])]
)
def test_resolve_lets_the_run_finish(cli, rig, in_doubt, payments, finding, result, paid):
    assert cli("dlq", "resolve", in_doubt[:8], *finding).code == 0
    assert (rig.finish(in_doubt).result, payments) == (result, paid)


def test_the_printed_command_cannot_say_that_a_later_try_did_not_happen(cli, rig, payments):
    @step(effect="once", name="pay")
    def pay():
        payments.append(5)
        raise TimeoutError

    run = rig.run(lambda: pay())
    command = cli("dlq", "show", run.id).out.splitlines()[-1].split()[1:]
    assert cli(*command).code == 0
    rig.finish(run.id)
    assert "another try of pay" in cli(*command).refusal(1)
    assert (rig.finish(run.id).status, payments) == ("dead", [5, 5])


def test_acting_on_a_run_does_not_read_its_journal(cli, rig, in_doubt, monkeypatch):
    monkeypatch.setattr(Queries, "run", Mock(side_effect=AssertionError))
    assert "still has a write in doubt" in cli("dlq", "redrive", in_doubt).err
    assert "Step pay may still apply" in cli("cancel", in_doubt).err
    assert "is cancelled." in cli("dlq", "resolve", in_doubt, "--not-applied").out


def test_an_applied_value_of_the_wrong_type_returns_to_doubt(cli, rig, in_doubt, payments):
    assert cli("dlq", "resolve", in_doubt, "--applied", "null").code == 2
    assert cli("dlq", "resolve", in_doubt, "--applied", "null", "--force").code == 0
    assert (rig.finish(in_doubt).reason, payments) == ("write_in_doubt", [5])


def test_resolve_can_name_the_step_and_leave_the_run_dead(cli, rig, in_doubt):
    key = rig.client.get(in_doubt).steps[0].step_key
    assert key in cli("dlq", "resolve", in_doubt, "--not-applied", "--step", "other").refusal(1)
    assert "is dead" in cli("dlq", "resolve", in_doubt, "--not-applied", "--step", key, "--no-requeue").out
    assert "no write in doubt" in cli("dlq", "resolve", in_doubt, "--not-applied").refusal(1)


def test_summary_tells_each_group_with_its_cause_and_its_command(cli, dead, in_doubt):
    for order in (17, 18):
        dead(ConnectionError(f"reset at order {order}"))
    large, small = cli("dlq", "summary", "--json").objects()
    assert (large["count"], large["command"]) == (2, f"runner dlq redrive --group {large['id']}")
    assert small["command"] == f"runner dlq show {in_doubt}"
    told = cli("dlq", "summary").out
    assert told.startswith("3 dead letters in 2 groups\n")
    assert "ConnectionError [connection]: reset at order 18" in told
    assert large["command"] in told


@pytest.mark.parametrize("choice", ["{0} {2}", "--limit 2", "--limit 1", "--until {until}", "--since 1h"])
def test_the_command_in_a_summary_acts_on_just_the_runs_that_it_counted(cli, dead, choice):
    runs = [dead() for _ in range(4)]
    (second,) = cli("dlq", "show", runs[1], "--json").objects()
    choice = choice.format(*runs, until=second["finished_at"]).split()
    counted = cli("dlq", "list", *choice, "--json").ids()
    (group,) = cli("dlq", "summary", *choice, "--json").objects()
    cli(*group["command"].split()[1:], "--yes")
    assert sorted(cli("list", "--status", "queued", "--json").ids()) == sorted(counted)


@pytest.mark.parametrize("choice", [["--tenant", "a b"], ["--tag", "for=a b"], ["--tenant", "a b", "--limit", "2"]])
def test_the_command_in_a_summary_of_one_tenant_or_tag_leaves_the_others_alone(cli, rig, dead, choice):
    dead()
    for who in "a b", "a b", "other", "a b":
        rig.finish(rig.client.enqueue("agent", tenant=who, tags={"for": who}))
    counted = cli("dlq", "list", *choice, "--json").ids()
    (group,) = cli("dlq", "summary", *choice, "--json").objects()
    cli(*shlex.split(group["command"])[1:], "--yes")
    assert len(counted) > 1
    assert sorted(cli("list", "--status", "queued", "--json").ids()) == sorted(counted)


def test_a_long_summary_is_cut_but_never_hides_writes_in_doubt(cli, in_doubt, dead, monkeypatch):
    monkeypatch.setattr("runner.cli.dlq.GROUPS_SHOWN_BY_DEFAULT", 1)
    small = dead(ValueError())
    dead(), dead()
    told = cli("dlq", "summary").out
    assert (in_doubt in told, small in told, "And 1 smaller group." in told) == (True, False, True)
    assert small in cli("dlq", "summary", "--all").out


@pytest.mark.parametrize("command", ["summary", "list", "redrive", "purge"])
def test_no_match_is_told_apart_from_no_dead_letters(cli, dead, command):
    assert cli("dlq", command, "--all").out == "No dead letters.\n"
    dead()
    assert (
        cli("dlq", command, "--agent", "other").out == "No dead letters match, of 1 in all. See: runner dlq summary\n"
    )


@pytest.mark.parametrize("command", ["redrive", "purge"])
def test_the_question_counts_only_what_will_be_done(cli, dead, in_doubt, command):
    dead()
    asked = cli("dlq", command, "--all", stdin="y\n").err
    assert asked.index("Will skip 1 run with a write in doubt") < asked.index(f"{command.title()} 1 run")
    again = cli("dlq", command, "--all")
    assert (again.code, "[y/N]" in again.err, in_doubt in again.err) == (0, False, True)
    assert f"There is nothing to {command}." in again.out


def test_a_run_that_dies_while_the_operator_thinks_is_left_alone(cli, dead, monkeypatch):
    late = []
    dead()
    monkeypatch.setattr("typer.confirm", lambda *_, **__: late.append(dead()))
    assert cli("dlq", "purge", "--all").out.endswith("Purged 1 run.\n")
    assert cli("dlq", "list", "--json").ids() == late


def test_a_purge_of_named_runs_asks_a_person_but_not_a_script(cli, dead, monkeypatch):
    run_id = dead()
    with monkeypatch.context() as patch:
        patch.setattr("runner.cli.options.sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True)))
        asked = cli("dlq", "purge", run_id[:8], stdin="n\n")
    assert (asked.code, "Purge 1 run for good?" in asked.err) == (1, True)
    assert cli("dlq", "purge", run_id[:8]).out == "Purged 1 run.\n"


def test_a_purge_of_a_write_in_doubt_needs_force_and_says_who_did_it(cli, in_doubt):
    kept = cli("dlq", "purge", in_doubt)
    assert (kept.code, "--force" in kept.err) == (1, True)
    assert cli("dlq", "purge", in_doubt, "--force", "--by", "ana", "--note", "a test card").code == 0
    (event,) = cli("events", "--kind", "run_purged", "--json").objects()
    assert (event["run"], event["by"], event["note"]) == (in_doubt, "ana", "a test card")


def test_forget_says_how_many_steps_go(cli, rig):
    rig.run(lambda: step(effect="read", name="look")(lambda: 1)() / 0)
    done = cli("dlq", "redrive", "--all", "--forget", "look", stdin="y\n")
    assert "Redrive 1 run and forget 1 step?" in done.err
    assert "Redrove 1 run and forgot 1 step." in done.out


def test_export_prints_json_lines(cli, dead):
    first, second = dead(input={"text": "a\nb"}), dead()
    assert cli("dlq", "export").ids() == [second, first]
    (run,) = cli("dlq", "export", first[:8]).objects()
    assert (run["input"], run["events"][-1]["outcome"]) == ({"text": "a\nb"}, "dead")


@pytest.mark.parametrize(("stop", "code"), [(KeyboardInterrupt(), 130), (StoreRefused("gone"), 3)])
def test_a_redrive_that_is_stopped_says_how_far_it_came(cli, dead, monkeypatch, stop, code):
    def first_batch_only(store, *arguments):
        monkeypatch.setattr(Store, "redrive_each", Mock(side_effect=stop))
        return redrive_each(store, *arguments)

    dead(), dead(), dead()
    redrive_each = Store.redrive_each
    monkeypatch.setattr("recovery.dead_letters.bulk.BATCH_RUNS", 2)
    monkeypatch.setattr(Store, "redrive_each", first_batch_only)
    stopped = cli("dlq", "redrive", "--all", "--yes")
    assert (stopped.code, stopped.out, "Redrove at least 2 runs." in stopped.err) == (code, "", True)
    monkeypatch.setattr(Store, "redrive_each", redrive_each)
    assert cli("dlq", "redrive", "--all", "--yes").out == "Redrove 1 run.\n"


@pytest.mark.parametrize("command", ["summary", "list", "list --json", "export", "redrive --all", "purge --all -y"])
def test_a_store_that_is_down_exits_3_and_prints_no_list(cli, monkeypatch, tmp_path, command):
    monkeypatch.setenv("RUNNER_REDIS_URL", f"unix://{tmp_path}/gone.sock")
    monkeypatch.setenv("RUNNER_STORE_WAIT", "0.01")
    assert "cannot be reached" in cli("dlq", *command.split()).refusal(3)
