from pathlib import Path

from tests.rigs.provider import Call, Provider, Say

EXAMPLE = Path(__file__).parents[4] / "examples" / "claims" / "claims.py"


def test_both_agents_of_the_example_refund_once_and_show_their_usage(project, monkeypatch):
    turns = [Say(calls=[Call("refund", {"order": order})]) for order in ("Z99", "A17", "A17")] + [Say("Done.")]

    def model(request):
        return turns.pop(0) if "tools" in request else Say('{"order": "E50"}')

    with Provider(then=model) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.openai_url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        monkeypatch.setenv("MODEL", "m")
        support, claim = (project.client.enqueue(agent, {"message": "Refund it."}) for agent in ("support", "claim"))
        project.write_app("from claims import app")
        monkeypatch.setenv("PYTHONPATH", str(EXAMPLE.parent), prepend=":")
        project.start_worker()
        project.client.approve(claim, project.wait(claim).waiting[0].id)
        assert [project.wait(run).result for run in (support, claim)] == ["Done.", "Refunded 64900 cents for E50."]

    assert (sorted(Path("refunds.txt").read_text().splitlines()), len(provider.requests)) == (
        ["A17 1999", "E50 64900"],
        5,
    )
    assert "model calls 4, input tokens 40, output tokens 20" in project.run("show", support).stdout
