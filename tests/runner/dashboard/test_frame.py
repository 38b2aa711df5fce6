"""What all pages and forms share."""

import getpass
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from starlette.responses import Response

from runner import Client, InvalidInput
from runner.dashboard import repeated_posts, routes
from runner.dashboard.rendering import templates
from runner.dashboard.visit import Visit


def name_in(page):
    return re.search('name="by" value="([^"]*)"', page.text)[1]


def test_a_form_that_is_sent_again_gets_its_first_answer(web, rig, bury):
    runs = bury(3)
    send = web.form(f"/dead-letters/{runs[0].group}/redrive", "redrive")
    assert ["Redrove 3 runs" in web.words(send()) for _ in range(2)] == [True, True]
    assert len(list(rig.client.events(kind="run_redriven"))) == 3


def test_a_banner_comes_again_with_the_first_answer(web, to_approve):
    to_approve()
    send = web.form("/inbox", "approve")
    assert ["Approved." in web.words(send()) for _ in range(2)] == [True, True]


def test_a_form_with_no_token_acts_each_time(web, to_approve):
    to_approve()
    send = web.form("/inbox", "approve")
    assert [send(once="").status_code for _ in range(2)] == [200, 409]


def test_a_refused_form_can_be_corrected(web, bury):
    (run,) = bury()
    send = web.form(f"/dead-letters/{run.group}/redrive", "redrive")
    assert send(spread="soon").status_code == 400
    assert "Redrove 1 run" in web.words(send(spread="1s"))


def test_the_second_of_two_posts_at_once_waits_for_the_first():
    memory, acted, both_arrived = repeated_posts.RecentPosts(), [], threading.Barrier(2, timeout=30)
    find = memory._post
    memory._post = lambda digest: (find(digest), both_arrived.wait())[0]

    def post(_):
        return memory.once("/", {"once": "a"}, lambda: acted.append(1) or Response())

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(post, range(2))
    assert (first is second, acted) == (True, [1])


def test_only_the_latest_responses_that_worked_are_remembered(monkeypatch):
    monkeypatch.setattr(repeated_posts, "MOST_REMEMBERED", 2)
    memory = repeated_posts.RecentPosts()

    def post(token, status, path="/approve"):
        return memory.once(path, {"once": token}, lambda: Response(status_code=status)).status_code

    assert [post("a", 503), post("a", 200), post("a", 409), post("a", 409, "/deny")] == [503, 200, 200, 409]
    assert [post("b", 200), post("a", 409)] == [200, 409]


def test_a_banner_shows_once_and_only_on_its_own_page(web, to_approve):
    to_approve()
    send, web.follow_redirects = web.form("/inbox", "approve"), False
    target = send().headers["Location"]
    shown = ["Approved." in web.read(path) for path in ("/", "/inbox?agent=other", target, target)]
    assert shown == [False, False, True, False]


def test_the_name_is_the_last_one_typed_under_this_sign_in(web, to_approve):
    to_approve(), to_approve()
    assert name_in(web.get("/inbox")) == ""
    web.form("/inbox", "approve")(by="Zoë; 夜")
    assert name_in(web.get("/inbox")) == "Zoë; 夜"
    assert name_in(web.get("/inbox", auth=("day shift", ""))) == "day shift"


def test_a_post_with_no_name_is_not_put_down_to_the_servers_user(web, rig, to_approve):
    run = to_approve()
    web.form("/inbox", "approve")()
    assert rig.events(run, "request_approved")[0].by == "unknown" != getpass.getuser()


@pytest.mark.parametrize(
    ("posted", "terms", "checked"),
    [
        (None, {}, False),
        (None, {"default": True}, True),
        ({"box": "on"}, {}, True),
        ({}, {"default": True}, False),
        ({"box": "on", "about": "another form"}, {}, False),
        ({"box": "a"}, {"value": "a"}, True),
        ({"box": "a"}, {"value": "b"}, False),
    ],
)
def test_a_refused_form_keeps_its_checkboxes(posted, terms, checked):
    visit = Visit(None, None, posted or {}, None if posted is None else InvalidInput())
    assert templates.get_template("forms.html").module.checked(visit, "box", **terms) == " checked" * checked


def test_only_a_view_that_asks_for_it_can_be_framed(rig, web_for, monkeypatch):
    monkeypatch.setitem(routes.VIEWS, "GET /framed", lambda visit: visit.frame("welcome"))
    web = web_for(rig.client)
    framed, outer = (set(web.get(path).headers["Content-Security-Policy"].split("; ")) for path in ("/framed", "/"))
    assert (framed - outer, "frame-src 'self'" in outer) == ({"frame-ancestors 'self'"}, True)


def test_a_fresh_install_is_welcomed_until_it_has_a_run(web_for, tmp_path):
    with Client() as client:
        web = web_for(client)
        for path in ("/", "/inbox"):
            assert re.search("Welcome to Runner.*runner worker APP", web.read(path))
        assert not list(tmp_path.iterdir())
        run_id = client.enqueue("agent")
        assert run_id in web.read("/runs")


def test_every_reason_of_a_dead_letter_has_a_colour(web):
    reference = (Path(__file__).parents[3] / "docs/reference.md").read_text()
    table = reference.partition("| Reason | Meaning |")[2].partition("\n\n")[0]
    reasons = set(re.findall(r"^\| `(\w+)`", table, re.M))
    selectors = "".join(re.findall(r"([^{}]*)\{ --tone:", web.get("/static/style.css").text))
    assert "not_retryable" in reasons
    assert reasons - set(re.findall(r"\.is-(\w+)", selectors)) == set()
