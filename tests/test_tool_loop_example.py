from pathlib import Path

from tests.rigs.provider import INPUT_TOKENS, OUTPUT_TOKENS, Call, Fail, Provider, Say

EXAMPLE = Path(__file__).parent.parent / "examples" / "tool_loop" / "tool_loop.py"


def test_the_tool_loop_outlasts_an_error_and_an_approval_and_refunds_once(project, monkeypatch):
    def work():
        done = project.run("worker", EXAMPLE, "--burst")
        assert done.returncode == 0, done.stderr

    def refund(cents):
        return Call("refund", {"order": "E50", "cents": cents})

    script = [
        Say(calls=[Call("look_up", {"order": "E50"}), Call("erase", {}), refund("all"), refund(99_999)]),
        Say(calls=[refund(64_900)]),
        Fail(503),
        Say(calls=[refund(64_900), refund(5)]),
        Say("It is refunded."),
    ]
    with Provider(*script) as provider:
        for name, value in {"OPENAI_BASE_URL": provider.openai_url, "OPENAI_API_KEY": "test", "MODEL": "m"}.items():
            monkeypatch.setenv(name, value)
        run_id = project.client.enqueue("support", {"message": "Refund E50."})
        work()
        (request,) = project.client.inbox()
        assert (request.arguments["cents"], Path("refunds.txt").exists()) == (64_900, False)
        project.client.approve(run_id, request.id)
        work()

    run = project.client.get(run_id)
    assert (run.result, run.attempt, len(provider.requests)) == ("It is refunded.", 2, len(script))
    assert run.usage == {"model_calls": 4, "tokens": 4 * (INPUT_TOKENS + OUTPUT_TOKENS)}
    assert Path("refunds.txt").read_text() == "E50 64900\n"
    told = [message["content"] for message in provider.requests[-1]["messages"] if message["role"] == "tool"]
    expected = ["64900", "no tool erase", "valid integer", "did not cost", "Refunded", "Refunded", "other arguments"]
    assert all(part in text for part, text in zip(expected, told, strict=True)), told
