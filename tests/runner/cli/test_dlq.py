import pytest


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


def test_an_applied_value_of_the_wrong_type_returns_to_doubt(cli, rig, in_doubt, payments):
    assert cli("dlq", "resolve", in_doubt, "--applied", "null").code == 0
    assert (rig.finish(in_doubt).reason, payments) == ("write_in_doubt", [5])


def test_resolve_can_name_the_step_and_leave_the_run_dead(cli, rig, in_doubt):
    key = rig.client.get(in_doubt).steps[0].step_key
    assert key in cli("dlq", "resolve", in_doubt, "--not-applied", "--step", "other").refusal(1)
    assert "is dead" in cli("dlq", "resolve", in_doubt, "--not-applied", "--step", key, "--no-requeue").out
    assert "no write in doubt" in cli("dlq", "resolve", in_doubt, "--not-applied").refusal(1)
