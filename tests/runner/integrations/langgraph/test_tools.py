from dataclasses import dataclass
from datetime import date
from typing import Annotated

import pytest
from fastmcp import FastMCP
from langchain.agents.middleware import ToolErrorMiddleware, ToolRetryMiddleware
from langchain.mcp import MCPAdapter
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, ToolException, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command

from runner import App, saga, step
from runner.integrations.langgraph import durable
from runner.testing import Harness
from tests.rigs.by_hand import fail_first_attempt
from tests.rigs.graphs import PROMPT, agent_with, graph_with, invoking, last_text, told
from tests.rigs.provider import Call, Fail, Say


def calls(name, *arguments):
    return Say(calls=[Call(name, one) for one in arguments or [{}]])


def declared(function, options):
    made = tool(function)
    made.metadata = {"runner": options}
    return made


@pytest.mark.parametrize("build", [agent_with, graph_with])
def test_equal_parallel_calls_each_replay_their_own_result(rig, provider, running, build, pay, paid):
    provider.script += calls("pay", *[{"cents": 5}] * 4), Fail(503), Say("Done.")
    run = rig.run(running(build(provider, pay)))
    assert (run.result, run.attempt, paid) == ("Done.", 2, [5] * 4)
    assert provider.requests[1] == provider.requests[2]
    assert [one.effect for one in run.steps if one.name == "pay"] == ["once"] * 4


@pytest.mark.parametrize(
    "build",
    [
        lambda *given: agent_with(*given, middleware=[ToolRetryMiddleware(initial_delay=0)]),
        lambda *given: agent_with(*given, middleware=[ToolErrorMiddleware(lambda *_: "It failed.")]),
        lambda *given: graph_with(*given, handle_tool_errors=True),
    ],
    ids=["retry", "error", "ToolNode"],
)
def test_nothing_that_swallows_errors_hides_a_doubt(rig, provider, running, build, paid):
    def pay() -> str:
        """Pay."""
        paid.append(1)
        raise TimeoutError

    provider.script += calls("pay"), Say("Done.")
    run = rig.run(running(build(provider, pay)))
    assert (run.reason, paid, len(provider.requests)) == ("write_in_doubt", [1], 1)
    rig.client.resolve(run.id, applied="by hand")
    assert (rig.finish(run.id).result, paid, told(provider)) == ("Done.", [1], ["by hand"])


def test_the_retries_of_a_read_replay(rig, provider, running):
    errors = [ValueError("no")]

    def look() -> int:
        """Look."""
        if errors:
            raise errors.pop()
        errors.append(AssertionError())
        return 7

    provider.script += calls("look"), Fail(503), Say("Done.")
    retry = ToolRetryMiddleware(initial_delay=0)
    run = rig.run(running(agent_with(provider, declared(look, {"effect": "read"}), middleware=[retry])))
    assert (run.result, told(provider), len(errors)) == ("Done.", ["7"], 1)


def test_arguments_that_do_not_fit_go_back_to_the_model(rig, provider, running, pay, paid):
    provider.script += calls("pay", {"cents": "all"}), Say("Sorry.")
    assert (rig.run(running(agent_with(provider, pay))).result, paid) == ("Sorry.", [])
    assert "valid integer" in told(provider)[0]


@pytest.mark.parametrize("cause", [None, TimeoutError()])
def test_a_tool_exception_says_that_nothing_was_written_unless_its_cause_is_transient(rig, provider, paid, cause):
    @tool
    def pay() -> str:
        """Pay."""
        paid.append(1)
        raise ToolException("No funds.") from cause

    pay.handle_tool_error = True
    provider.script += calls("pay"), Fail(503), Say("Sorry.")
    run = rig.run(invoking(agent_with(provider, pay)))
    assert (run.reason, told(provider), paid) == (("write_in_doubt", [], [1]) if cause else (None, ["No funds."], [1]))


@dataclass
class Shop:
    sold: int = 0


def test_injected_arguments_do_not_identify_a_call_and_the_context_is_restored(rig, provider, running):
    @tool
    def sell(
        item: str,
        runtime: ToolRuntime[Shop],
        state: Annotated[dict, InjectedState],
        id: Annotated[str, InjectedToolCallId],
        config: RunnableConfig,
    ) -> str:
        """Sell."""
        runtime.context.sold += 1
        return item

    def agent():
        clerk.invoke(PROMPT, context=(shop := Shop()))
        return shop.sold

    provider.script += calls("sell", {"item": "lamp"}), Fail(503), Say("Done.")
    clerk = agent_with(provider, sell, context_schema=Shop)
    run = rig.run(agent)
    assert (run.result, run.steps[1].arguments) == (1, {"item": "lamp"})


def test_an_argument_that_the_app_injects_counts(rig):
    @durable
    def greet(user: Annotated[str, InjectedToolArg]) -> date:
        """Greet."""
        return date(2020, 1, 2)

    def agent():
        day = greet.invoke({"user": "ann"})
        fail_first_attempt()
        return day.year

    run = rig.run(agent)
    assert (run.result, [one.arguments for one in run.steps]) == (2020, [{"user": "ann"}])


def test_an_artifact_comes_back_exactly_and_the_model_gets_the_same_text(rig, provider, running):
    artifact = {1: (Document("a"), date(2020, 1, 2), Shop(3))}

    @tool(response_format="content_and_artifact")
    def search():
        """Search."""
        return Shop(2), artifact

    provider.script += calls("search"), Fail(503), Say("Done.")
    run = rig.run(running(agent_with(provider, search), lambda state: state["messages"][2].artifact == artifact))
    assert (run.result, told(provider)) == (True, ["Shop(sold=2)"])


def test_a_write_whose_artifact_cannot_be_stored_is_not_in_doubt(rig, provider):
    @tool(response_format="content_and_artifact")
    def save():
        """Save."""
        return "saved", object()

    provider.script += calls("save"), Say("Done.")
    run = rig.run(invoking(agent_with(provider, save)))
    assert "The write is done" in rig.objection(run)
    assert "object" in run.failure.message


def test_a_keyed_command_answers_each_call_that_asks_for_it(rig, provider, running, paid):
    @tool
    @step(effect="once", key=lambda cents, runtime: "one")
    def pay(cents: int, runtime: ToolRuntime) -> Command:
        """Pay."""
        paid.append(cents)
        return Command(update={"messages": [ToolMessage("paid", tool_call_id=runtime.tool_call_id)]})

    provider.script += *(calls("pay", {"cents": cents}) for cents in (5, 5, 6)), Fail(503), Say("Done.")
    assert (rig.run(running(agent_with(provider, pay))).result, paid) == ("Done.", [5])
    assert told(provider)[:2] == ["paid", "paid"]
    assert "arguments" in told(provider)[2]


def test_a_handoff_replays(rig, provider, running, pay, paid):
    @tool
    def transfer(runtime: ToolRuntime) -> Command:
        """Transfer."""
        paid.append("transfer")
        messages = [*runtime.state["messages"], ToolMessage("Yours.", tool_call_id=runtime.tool_call_id)]
        return Command(graph=Command.PARENT, goto="billing", update={"messages": messages})

    team = StateGraph(MessagesState).add_node(agent_with(provider, transfer, name="triage"))
    team.add_node(agent_with(provider, pay, name="billing")).add_edge(START, "triage")
    provider.script += calls("transfer"), calls("pay", {"cents": 5}), Fail(503), Say("Done.")
    run = rig.run(running(team.compile()))
    assert (run.result, paid, told(provider)) == ("Done.", ["transfer", 5], ["Yours.", "receipt 2"])
    assert [one.name for one in run.steps] == ["triage.model", "transfer", "billing.model", "pay", "billing.model"]


@pytest.mark.parametrize("options", [False, None], ids=["own steps", "one step"])
def test_an_agent_as_a_tool(rig, provider, running, pay, paid, options):
    inner = agent_with(provider, pay, name="inner")

    def delegate() -> str:
        """Delegate."""
        return last_text(inner.invoke(PROMPT))

    provider.script += calls("delegate"), calls("pay", {"cents": 5}), Say("Paid."), Fail(503), Say("Done.")
    run = rig.run(running(agent_with(provider, declared(delegate, options))))
    assert (run.result, paid, run.usage["model_calls"]) == ("Done.", [5], 4)
    assert [one.name for one in run.steps][1:-1] == (
        ["delegate"] if options is None else ["inner.model", "pay", "inner.model"]
    )


def test_a_tool_of_its_own_class_is_a_step(rig, provider, running):
    class Counter(BaseTool):
        name: str = "count"
        description: str = "Count."
        count: int = 0

        def _run(self, by: int, run_manager=None) -> int:
            self.count += by
            return self.count

    provider.script += calls("count", {"by": 2}), Fail(503), Say("Done.")
    run = rig.run(running(agent_with(provider, counter := Counter())))
    assert (run.result, counter.count, told(provider)) == ("Done.", 2, ["2"])


def test_a_write_inside_a_tool_is_refused_with_the_remedy(rig, provider, pay):
    def outer() -> str:
        """Call a write."""
        return step(effect="once")(pay)(5)

    provider.script.append(calls("outer"))
    run = rig.run(invoking(agent_with(provider, declared(outer, {"effect": "read"}))))
    assert "metadata={'runner': False}" in run.failure.message


def test_an_undo_gets_what_the_tool_returned(rig, provider):
    released = []

    @step(effect="once", undo=lambda shop: step(effect="once", name="release")(released.append)(shop))
    def book() -> Shop:
        """Book."""
        return Shop(1)

    def agent():
        with saga():
            clerk.invoke(PROMPT)

    provider.script += calls("book"), Fail(400)
    clerk = agent_with(provider, book)
    assert (rig.run(agent).status, released) == ("dead", [Shop(1)])


@pytest.mark.parametrize(
    ("cents", "effect", "reason"), [(5, "once", None), (500, "once", "write_in_doubt"), (500, "read", None)]
)
def test_a_tool_of_an_mcp_server(rig, provider, paid, cents, effect, reason):
    server = FastMCP("bank")

    @server.tool
    def pay(cents: int) -> str:
        paid.append(cents)
        if cents > 100:
            raise TimeoutError("the ledger did not answer")
        return "receipt"

    async def agent():
        (listed,) = await MCPAdapter(server).list_tools()
        listed.metadata = {"runner": {"effect": effect}}
        return last_text(await agent_with(provider, listed).ainvoke(PROMPT))

    provider.script += calls("pay", {"cents": "all"}, {"cents": cents}), Fail(503), Say("Done.")
    run = rig.run(agent)
    assert (run.reason, paid) == (reason, [cents])
    assert ("receipt" if cents == 5 else "ledger") in (run.failure.message if reason else str(told(provider)[1]))


def test_the_harness_knows_the_tools_and_the_model_by_name(provider, pay, monkeypatch):
    monkeypatch.setattr("runner.execution.step_names._makers", {})
    app, clerk = App(), agent_with(provider, pay, name="clerk")
    agent, harness = app.agent(invoking(clerk)), Harness(app)
    with pytest.raises(ValueError, match=r"Did you mean 'clerk\.model'"):
        harness.stub("clerk.modl", "")
    harness.stub("pay", "stubbed")
    provider.script += calls("pay", {"cents": 5}), Say("Done.")
    assert (harness.run(agent).result, told(provider)) == ("Done.", ["stubbed"])
    harness.stub("clerk.model", "Stubbed.")
    assert harness.run(agent).result == "Stubbed."


def test_what_a_tool_has_captured_may_change(rig, provider, running):
    count = 0

    def pay(cents: int) -> int:
        """Pay."""
        nonlocal count
        return (count := count + 1)

    provider.script += calls("pay", {"cents": 5}), Fail(503), Say("Done.")
    assert (rig.run(running(agent_with(provider, pay))).result, count) == ("Done.", 1)


@pytest.mark.parametrize("options", [{"effect": "once"}, False], ids=["step", "no step"])
def test_a_tools_arguments_may_have_any_name(rig, provider, running, options):
    def plot(func: str, executor_or_config: str, function: str, tool: str, fn: str) -> str:
        """Plot."""
        return func + executor_or_config + function + tool + fn

    arguments = {"func": "a", "executor_or_config": "b", "function": "c", "tool": "d", "fn": "e"}
    provider.script += calls("plot", arguments), Say("Done.")
    run = rig.run(running(agent_with(provider, declared(plot, options))))
    assert (run.failure, told(provider)) == (None, ["abcde"])
