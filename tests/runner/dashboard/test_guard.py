import pytest

from runner import InvalidInput, Settings
from runner.dashboard.routes import VIEWS, create_app

TOKEN = "a token for the tests: é"
URL = "https://runner.example.com"


@pytest.fixture
def configured(rig, web_for):
    def configure(**settings):
        rig.client.settings = Settings(**settings)
        return web_for(rig.client)

    return configure


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:9190"])
def test_loopback_names_are_served_on_any_port(web, host):
    assert web.get("/", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("host", ["example.com", "localhost.example.com", "example.com@localhost", "192.0.2.1", ""])
def test_a_foreign_host_is_refused(web, host):
    response = web.get("/", headers={"Host": host, "X-Forwarded-Host": "localhost"})
    assert (response.status_code, "RUNNER_DASHBOARD_URL" in response.text) == (400, True)


def test_the_address_that_a_request_arrived_at_is_served(rig, web_for):
    assert web_for(rig.client, "http://192.0.2.1:9190").get("/").status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "null"},
        {"Origin": "https://example.com"},
        {"Origin": "http://127.0.0.1:8000"},
        {"Origin": "http://127.0.0.1:9190", "Sec-Fetch-Site": "cross-site"},
    ],
)
def test_a_post_from_elsewhere_changes_nothing(web, rig, to_approve, headers):
    run = to_approve()
    del web.headers["Origin"]
    for path in (address[5:] for address in VIEWS if address.startswith("POST")):
        response = web.post(path.format(run=run.id, request=run.waiting[0].id, group="g"), headers=headers)
        assert response.status_code == 403
    assert rig.client.get(run.id) == run


@pytest.mark.parametrize("path", ["/", "/nowhere", "/static/style.css"])
def test_every_answer_forbids_scripts_frames_and_outside_assets(web, path):
    policy = web.get(path).headers["Content-Security-Policy"]
    assert {"default-src 'none'", "frame-ancestors 'none'", "form-action 'self'"} <= set(policy.split("; "))
    assert "unsafe" not in policy


@pytest.mark.parametrize("path", ["/", "/nowhere", "/static/style.css"])
def test_with_a_token_nothing_is_served_without_it(configured, path):
    web = configured(dashboard_token=TOKEN)
    tries = [{}, {"auth": ("me", TOKEN[:-1])}, {"auth": (TOKEN, "")}, {"headers": {"Authorization": b"Basic \xff!"}}]
    assert [web.get(path, **one).status_code for one in tries] == [401] * 4
    assert web.get(path, auth=("me", TOKEN)).status_code != 401


@pytest.mark.parametrize("host", ["runner.example.com", "127.0.0.1:9190"])
def test_behind_a_proxy_the_declared_url_may_post_under_the_name_that_signed_in(configured, rig, to_approve, host):
    web, run = configured(dashboard_token=TOKEN, dashboard_url=f"{URL}:443/"), to_approve()
    web.auth = ("night shift", TOKEN)
    web.headers.update({"Host": host, "Origin": URL})
    response = web.form("/inbox", "approve")()
    assert response.history[0].headers["Location"].startswith("/inbox")
    assert [event.by for event in rig.events(run, "request_approved")] == ["night shift"]
    assert TOKEN not in response.text + repr(rig.client.settings)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"dashboard_token": "hunter2"}, "fewer than 16 characters"),
        ({"dashboard_url": URL}, "Set RUNNER_DASHBOARD_TOKEN"),
        ({"dashboard_url": f"{URL}/runner", "dashboard_token": TOKEN}, "with no path"),
        ({"dashboard_url": "runner.example.com", "dashboard_token": TOKEN}, "URL is not valid"),
    ],
)
def test_unsafe_settings_are_refused(rig, settings, words):
    rig.client.settings = Settings(**settings)
    with pytest.raises(InvalidInput, match=words):
        create_app(rig.client)
