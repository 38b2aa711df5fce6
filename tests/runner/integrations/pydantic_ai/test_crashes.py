"""One run for each point of a conversation waits there. The worker is killed, and a new one takes them all over."""

import signal
from collections import Counter

from tests.rigs.provider import INPUT_TOKENS, Call, Hang, Provider, Say
from tests.rigs.servers import eventually

APP = """
from pydantic_ai import Agent, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.openai import OpenAIChatModel
from runner.integrations.pydantic_ai import RunnerDurability

async def reach(ctx, point):
    if ctx.deps == point and current_run().attempt == 1:
        note("there")
        await asyncio.Event().wait()

class Boundaries(AbstractCapability):
    async def before_model_request(self, ctx, request_context):
        await reach(ctx, f"before model {ctx.run_step}")
        return request_context

    async def after_model_request(self, ctx, *, request_context, response):
        await reach(ctx, f"after model {ctx.run_step}")
        return response

    async def wrap_tool_execute(self, ctx, *, call, args, handler, **_):
        await reach(ctx, f"before {call.tool_name}")
        result = await handler(args)
        await reach(ctx, f"after {call.tool_name}")
        return result

clerk = Agent(OpenAIChatModel("m"), capabilities=[Boundaries(), RunnerDurability()])

@clerk.tool
@step(effect="read")
async def look_up(ctx: RunContext) -> int:
    note(f"look_up {ctx.prompt}")
    await reach(ctx, "in look_up")
    return 1999

@clerk.tool
async def refund(ctx: RunContext, cents: int) -> str:
    await reach(ctx, "in refund, unpaid")
    note(f"refund {ctx.prompt}")
    await reach(ctx, "in refund, paid")
    return "receipt"

async def listen(ctx, events):
    async for _ in events:
        pass

@app.agent
async def support(point: str, streaming: str):
    streams = streaming.split(" then ")[current_run().attempt > 1] == "on"
    result = await clerk.run(f"{point}; {streaming}", deps=point, event_stream_handler=listen if streams else None)
    return result.output
"""

STEPS = ["model 1", "look_up", "model 2", "refund", "model 3"]
IN_DOUBT = ["in refund, unpaid", "in refund, paid"]
POINTS = [f"{when} {step}" for step in STEPS for when in ("before", "in", "after")]
POINTS = [point for point in POINTS if point != "in refund"] + IN_DOUBT
CASES = [(point, streaming) for point in POINTS for streaming in ("off then off", "off then on", "on then off")]
REPLIES = [Say(calls=[Call("look_up", {})]), Say(calls=[Call("refund", {"cents": 1999})]), Say("Refunded.")]


def test_killed_at_any_point_it_repeats_no_finished_call_and_no_refund(project, monkeypatch):
    asked, hanging = Counter(), []

    def model(request):
        case, turn = request["messages"][0]["content"], len(request["messages"]) // 2 + 1
        asked[f"model {turn} {case}"] += 1
        if case.startswith(f"in model {turn}") and case not in hanging:
            hanging.append(case)
            return Hang()
        return REPLIES[turn - 1]

    with Provider(then=model) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.openai_url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        project.write_app(APP)
        run_ids = project.client.enqueue_many("support", [{"point": p, "streaming": s} for p, s in CASES])
        worker = project.start_worker("--threads", str(len(CASES)), lease=5)
        eventually(lambda: project.notes().count("there") + len(hanging) == len(CASES), 60)
        project.signal_all(worker, signal.SIGKILL)
        before = len(provider.requests)
        project.burst(lease=5)

    made = asked + Counter(project.notes())
    for (point, streaming), run in zip(CASES, map(project.client.get, run_ids), strict=True):
        counts = [made[f"{step} {point}; {streaming}"] for step in STEPS]
        if point in IN_DOUBT:
            assert (run.reason, counts) == ("write_in_doubt", [1, 1, 1, point.endswith(" paid"), 0]), run.input
        else:
            assert (run.result, run.attempt) == ("Refunded.", 2), run.input
            assert counts == [2 if point == f"in {step}" else 1 for step in STEPS], run.input
            assert (run.usage["model_calls"], run.usage["input_tokens"]) == (3, 3 * INPUT_TOKENS), run.input
    for request in provider.requests[before:]:
        assert bool(request.get("stream")) == request["messages"][0]["content"].endswith("then on")
