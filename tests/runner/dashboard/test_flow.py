"""The pages of tenants, limits, pauses and schedules."""

import base64
import html
import re
from urllib.parse import urlencode

import pytest

from persistence.errors import RunNotFound, StoreUnavailable
from persistence.model.encryption import Keyring
from runner import Client, Settings, current_run, step
from runner.dashboard.views import limits, pauses, schedules, tenants
from runner.worker.scheduler import tick_schedules

ODD = " a/b?c=d&e#<script>\"'%2F é "


def at(path, **query):
    return f"{path}?{urlencode(query)}"


def every_page(web, path):
    while path:
        page = web.get(path)
        yield web.words(page)
        path = html.unescape(next(iter(re.findall('href="([^"]*)">Next<', page.text)), ""))


@pytest.fixture
def spend(rig):
    @step(effect="read", name="draft", service="llm")
    def draft(part: int):
        current_run().add_usage(tokens=400)

    rig.app.agent(name="writer")(lambda parts: [draft(part) for part in range(parts)])
    return lambda tenant, parts=1: rig.finish(rig.client.enqueue("writer", {"parts": parts}, tenant=tenant))


def test_all_tenants_are_listed_in_pages_with_the_busiest_first(web, rig, monkeypatch):
    monkeypatch.setattr("runner.dashboard.views.tenants.ROWS", 2)
    for runs in range(1, 6):
        rig.client.enqueue_many("agent", [{}] * runs, tenant=f"t{runs}")
    pages = [re.findall(r"t(\d) \1 0", words) for words in every_page(web, "/tenants")]
    assert pages == [["5", "4"], ["3", "2"], ["1"]]


def test_a_tenant_shows_which_term_of_its_limit_holds_it(web, rig, spend):
    rig.client.set_limit("tenant", "*", running=2, rate="10/h", usage={"tokens": "1000/d"})
    spend("acme", 3)
    rig.client.enqueue("writer", tenant="acme")
    gauges = "running 0 of 2 starts 1 of 10 an hour tokens 1,200 of 1,000 a day, room in 24h"
    assert f"acme 1 0 at its limit {gauges}" in web.read("/tenants")
    assert re.search(f"that has none of its own.*{gauges}", web.read("/tenants/one?name=acme"))


def test_a_tenants_usage_is_of_its_latest_runs_and_says_what_it_leaves_out(web, rig, spend, monkeypatch):
    monkeypatch.setattr("runner.dashboard.views.tenants.RUNS_SUMMED", 3)
    monkeypatch.setattr("persistence.queries.flow.MOST_ENTRIES_SUMMED", 5)
    for tenant, parts in ("acme", 1), ("acme", 1), ("acme", 9), ("acme", 2), ("other", 1):
        spend(tenant, parts)
    rig.client.enqueue_many("writer", [{}] * 3, tenant="acme")
    words = web.read("/tenants/one?name=acme")
    assert "latest 3 runs that completed or died tokens1,200 Left out, as too long or unreadable: 1 run." in words


def test_looking_at_an_idle_tenant_leaves_nothing_in_redis(web, rig):
    rig.client.set_limit("tenant", "*", rate="1/s", usage={"tokens": "5/m"})
    with rig.store.connection.reach() as redis:
        before = set(redis.keys(rig.store.keys.format.replace("format", "*")))
        assert "No stored run has this tenant." in web.read("/tenants/one?name=idle")
        assert set(redis.keys(rig.store.keys.format.replace("format", "*"))) == before


def test_any_printable_name_survives_each_link_and_form(web, rig):
    rig.client.enqueue("agent", tenant=ODD)
    page = web.get(at("/tenants/one", name=ODD))
    assert "<script" not in page.text
    for section in ("runs", "inbox", "dead-letters"):
        assert f'href="/{section}?tenant=+a%2Fb%3Fc%3Dd%26e%23' in page.text
    steps = [
        ("/pauses/pause", "Paused"),
        ("/pauses/resume", "Resumed"),
        ("/limits/set", "Set"),
        ("/limits/remove", "Removed"),
    ]
    for path, done in steps:
        link = html.unescape(re.search(f'href="({path}[^"]*)"', page.text)[1])
        page = web.form(link, path.rpartition("/")[2])(running="2", by="Ana")
        assert (web.words(page).startswith(done), page.url.params["name"]) == (True, ODD)
    assert [(event.name, event.by) for event in rig.client.events() if "scope" in event] == [(ODD, "Ana")] * 4


def test_a_limits_form_has_its_present_terms_and_flags_a_name_that_nothing_reports(web, rig, spend):
    rig.client.set_limit("service", "llm", running=5, rate="50/s", usage={"tokns": "900/m"})
    assert "no step has called this service" in web.read("/limits")
    spend("acme")
    assert "no step has reported tokns since the limit was set. Steps have reported: tokens." in web.read("/limits")
    form = web.get("/limits/set?kind=service&name=llm").text
    shown = dict(re.findall(r'<input name="(\w+)" value="([^"]+)"', form))
    assert shown == {"running": "5", "rate": "50/s", "usage_name_0": "tokns", "usage_value_0": "900/m"}
    web.form("/limits/set?kind=service&name=llm", "set")(**shown | {"usage_name_0": "tokens", "running": ""})
    assert [(one.running, one.rate, one.usage) for one in rig.client.limits()] == [(None, "50/s", {"tokens": "900/m"})]


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ({}, "or else remove it"),
        ({"running": "many"}, "The number running is 'many'"),
        ({"running": "1.5"}, "The number running is 1.5"),
        ({"rate": "5 a minute"}, "such as 100/m"),
        ({"weight": "0"}, "The weight is 0"),
        ({"usage_name_0": "tokens"}, "half empty"),
        ({"usage_name_0": "a", "usage_value_0": "1/s", "usage_name_1": "a", "usage_value_1": "2/s"}, "Two usage rows"),
    ],
)
def test_a_refused_limit_keeps_what_was_typed(web, rig, typed, words):
    page = web.form("/limits/set?kind=tenant", "set")(name="acme", **typed)
    assert words in web.words(page, 400)
    assert dict(re.findall(r'<input name="(\w+)" value="([^"]+)"', page.text)) == {"name": "acme", **typed}
    assert rig.client.limits() == []


@pytest.mark.parametrize("path", ["/limits/set", "/limits/set?name=acme", "/limits/remove?name=acme"])
def test_a_form_does_not_replace_a_limit_that_it_has_not_shown(web, rig, path):
    rig.client.set_limit("tenant", "acme", running=1)
    send = web.form(path, "(?:set|remove)")
    rig.client.set_limit("tenant", "acme", running=7)
    assert "The limit of acme is now: 7 running." in web.words(send(name="acme", running="2"), 409)
    assert rig.client.limits()[0].running == 7


def test_many_limits_and_pauses_come_in_pages_that_miss_none(web, rig):
    names = {f"t{number}" for number in range(600)}
    for name in names:
        rig.client.set_limit("tenant", name, running=1)
        rig.client.pause(tenant=name)
    for path in ("/limits", "/pauses"):
        pages = [re.findall(r"\bt\d+", words) for words in every_page(web, path)]
        assert sorted(name for page in pages for name in page) == sorted(names)
        assert max(map(len, pages)) < 200


def test_a_pause_says_who_and_why_and_flags_a_name_that_no_run_has(web, rig):
    rig.client.enqueue("refunds")
    words = web.words(web.form("/pauses/pause?kind=agent", "pause")(name="refunds", by="Ana", note="bank is down"))
    assert (bool(re.search("agent refunds paused .* by Ana bank is down", words)), "Check" in words) == (True, False)
    assert "by Ana: bank is down" in web.words(web.form("/pauses/pause?kind=agent", "pause")(name="refunds"), 409)
    assert "no stored run has this agent" in web.words(web.form("/pauses/pause?kind=agent", "pause")(name="refund"))


def test_a_queue_is_paused_and_resumed_from_the_overview(web, rig):
    rig.client.enqueue("agent")
    for action, paused in ("pause", True), ("resume", False):
        link = html.unescape(re.search(f'href="(/pauses/{action}[^"]*)"', web.get("/").text)[1])
        assert web.form(link, action)().url.path == "/"
        assert rig.client.status().queues[0].paused == paused


def test_an_old_page_does_not_lift_a_later_pause(web, rig):
    rig.client.pause(queue="default")
    send = web.form("/pauses/resume?kind=queue&name=default", "resume")
    rig.client.unpause(queue="default")
    assert "resumed already" in web.words(send(), 409)
    rig.client.pause(queue="default", note="a new outage")
    assert re.search("paused anew.*a new outage", web.words(send(), 409))
    assert rig.client.status().pauses


def test_a_new_schedule_shows_its_ticks_last_run_and_budget(web, rig):
    typed = {"name": "digest", "agent": "report", "cron": "* * * * *", "input": '{"team": "sales"}'}
    words = web.words(web.form("/schedules/set", "set")(**typed, budget_name_0="cents", budget_value_0="2000"))
    assert re.search("Scheduled digest. Its next tick is .* Last tickNone yet Budgetcents 2,000", words)
    rig.store.scripts.clock_shift += 60
    tick_schedules(rig.shards, ["digest"], None)
    (run,) = rig.client.list()
    assert f"Last run{run.id} queued" in web.read("/schedules")
    assert rig.client.get(run.id).input == {"team": "sales"}
    assert "digest exists already" in web.words(web.form("/schedules/set", "set")(**typed), 409)


@pytest.mark.parametrize(
    ("error", "words"), [(RunNotFound, "No longer stored"), (StoreUnavailable, "{id} Its shard is down")]
)
def test_a_last_run_that_is_gone_is_told_from_one_whose_shard_is_down(web, rig, monkeypatch, error, words):
    rig.client.schedule("digest", "report", cron="* * * * *")
    rig.store.scripts.clock_shift += 60
    tick_schedules(rig.shards, ["digest"], None)
    (run,) = rig.client.list()

    def fail(run_id):
        raise error(run_id)

    monkeypatch.setattr(rig.client, "_summary", fail)
    assert f"Last run{words.format(id=run.id)}" in web.read("/schedules")


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ({"cron": "nightly"}, "cron line"),
        ({"timezone": "Mars/Base"}, "Mars/Base"),
        ({"input": "[1]"}, "a JSON object"),
        ({"input": "{team"}, "The input is not"),
        ({"priority": "9"}, "The priority is 9"),
        ({"budget_name_0": "cents", "budget_value_0": "lots"}, "The budget for cents is 'lots'"),
    ],
)
def test_a_refused_schedule_keeps_its_checkbox(web, rig, typed, words):
    page = web.form("/schedules/set", "set")(
        **{"name": "s", "agent": "a", "cron": "0 8 * * *", "overlap": "on", **typed}
    )
    assert words in web.words(page, 400)
    assert ('name="overlap" checked' in page.text, rig.client.schedules()) == (True, [])


@pytest.mark.parametrize("action", ["set", "remove"])
def test_an_old_page_does_not_replace_a_schedule_that_has_changed(web, rig, action):
    rig.client.schedule("s", "a", cron="0 8 * * *")
    send = web.form(f"/schedules/{action}?name=s", action)
    rig.client.schedule("s", "a", cron="0 9 * * *")
    assert re.search(r"has been changed.*0 9 \* \* \*", web.words(send(agent="a", cron="0 8 * * *"), 409))
    assert rig.client.schedules()[0].cron == "0 9 * * *"


@pytest.mark.parametrize(
    "path",
    [
        "/limits?tenants_after=x",
        f"/pauses?after={2**64}",
        "/limits/set?kind=x",
        "/pauses/pause?kind=x",
        "/tenants/one?name=*",
    ],
)
def test_a_bad_address_is_refused(web, path):
    assert "That cannot be done" in web.read(path, 400)


def test_users_text_stays_text(web, rig):
    name = "<script>\"'&amp;{{7*7}}"
    text = f"{name}\x1b\u202e"
    rig.client.enqueue(name, tenant=name)
    rig.client.set_limit("tenant", name, usage={name: "1/s"})
    rig.client.pause(tenant=name, by=text, note=text)
    rig.client.schedule(name, name, {text: text}, cron="0 8 * * *", tenant=name, budget={name: 1}, tags={name: name})
    for address in tenants.VIEWS | limits.VIEWS | pauses.VIEWS | schedules.VIEWS:
        if address.startswith("GET"):
            page = web.get(address[4:], params={"kind": "tenant", "name": name})
            assert name in web.words(page), address
            assert not re.search("<script|[\x1b\u202e]", page.text), address


def test_a_name_that_is_taken_can_be_changed_to_a_free_one(web, rig):
    rig.client.set_limit("tenant", "acme", running=1)
    send = web.form("/limits/set", "set")
    seen = re.search('name="seen" value="([^"]+)"', send(name="acme", running="2").text)[1]
    assert "Set the limit of the tenant acme-eu." in web.words(send(name="acme-eu", running="2", seen=seen))


def test_without_the_encryption_key_the_pages_show_what_they_can(web, rig, spend, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rig.store.scripts, "keyring", Keyring(base64.b64encode(bytes(32)).decode()))
        spend("acme")
        rig.client.pause(tenant="acme", note="unpaid")
        rig.client.schedule("digest", "agent", {"team": "sales"}, cron="0 8 * * *")
    assert re.search("digest cannot be shown.*RUNNER_ENCRYPTION_KEYS", web.read("/schedules"))
    assert "Left out, as too long or unreadable: 1 run." in web.read("/tenants/one?name=acme")
    assert "tenant acme paused" in web.read("/pauses")


def test_a_namespace_that_was_never_used_has_every_page(web_for, server, namespace):
    with Client(Settings(redis_url=server.url, namespace=namespace)) as client:
        web = web_for(client)
        assert "Welcome to Runner" in web.read("/")
        for path in ("/tenants", "/tenants/one?name=a", "/limits", "/pauses", "/schedules"):
            assert web.get(path).status_code == 200


def test_having_seen_one_names_limit_does_not_count_for_anothers(web, rig):
    for name in ("acme", "zeta"):
        rig.client.set_limit("tenant", name, running=1)
    send = web.form("/limits/set", "set")
    seen = re.search('name="seen" value="([^"]+)"', send(name="acme", running="2").text)[1]
    assert "The limit of zeta is now: 1 running." in web.words(send(name="zeta", running="2", seen=seen), 409)
