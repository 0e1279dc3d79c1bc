import asyncio
import datetime
import enum
import json
import threading
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

import otelmw
from otelmw import ToolResult


def add(a: int, b: int = 1) -> dict:
    """Add two numbers."""
    return {"sum": a + b}


async def fetch(key: str):
    await asyncio.sleep(0)
    raise KeyError(f"secret {key}")


@pytest.fixture(params=["execute", "aexecute"])
def execute(request, seen):
    def run(functions, *call, middleware=(), **options):
        result = getattr(seen.pipeline(*middleware).executor(*functions), request.param)(
            *call, **options
        )
        return asyncio.run(result) if request.param == "aexecute" else result

    return run


@pytest.mark.parametrize("arguments", ['{"a": 2}', b'{"a": 2}', {"a": 2}])
def test_json_text_or_a_dict_runs_the_tool(seen, execute, arguments):
    result = execute([add], "add", arguments, call_id="call_1")
    assert (result.outcome, result.value, result.call_id) == ("ok", {"sum": 3}, "call_1")
    assert json.loads(result.content) == {"sum": 3}
    assert seen.span("execute_tool add").attributes["gen_ai.tool.call.id"] == "call_1"


@pytest.mark.parametrize(
    ("name", "arguments", "reason", "hint"),
    [
        ("add", '{"a": ', "bad_arguments", "not valid JSON"),
        ("add", '{"a": NaN}', "bad_arguments", "not valid JSON"),
        ("add", '{"a": "\ud800"}', "bad_arguments", "not valid JSON"),
        ("add", "[" * 100_000, "bad_arguments", "not valid JSON"),
        ("add", "[1]", "bad_arguments", "JSON object"),
        ("add", "", "bad_arguments", "Missing parameter 'a'"),
        ("add", {"a": 1, "c": 2}, "bad_arguments", "Unexpected parameter 'c'"),
        ("add", " " * 2**25, "arguments_too_large", "longer than"),
        ("ad", "{}", "unknown_tool", "Tools include: add"),
        (None, "{}", "unknown_tool", "Tools include: add"),
    ],
    ids=range(10),
)
def test_a_bad_call_is_a_result_the_model_can_act_on(seen, execute, name, arguments, reason, hint):
    result = execute([add], name, arguments)
    assert (result.outcome, result.reason, result.executed) == ("invalid", reason, False)
    assert hint in result.content and "did not run" in result.content
    assert seen.metric("otelmw_tool_calls_total", outcome="invalid") == 1


def test_an_exception_is_a_result_without_its_message(execute):
    result = execute([fetch], "fetch", {"key": "k"})
    assert (result.outcome, result.reason, result.executed) == ("failed", "KeyError", True)
    assert isinstance(result.error, KeyError) and "secret" not in result.content


def test_a_type_error_inside_the_tool_is_a_failure_not_bad_arguments(execute):
    assert execute([add], "add", {"a": "2"}).outcome == "failed"


def test_a_failure_value_is_failed_and_unchanged(seen, execute):
    flagged = {"isError": True, "content": []}
    result = execute([lambda: flagged], "<lambda>")
    assert (result.outcome, result.reason) == ("failed", "tool_error") and result.value is flagged
    tool = seen.pipeline().tool(name="t", failed=lambda text: text.startswith("Error"))
    assert tool(lambda: "Error: no")() == "Error: no"
    assert seen.outcomes()[-1] == ("t", "failed")


def test_generators_and_methods_are_tools(seen, execute):
    class Service:
        def pages(self, n: int):
            yield from range(n)

        @seen.pipeline().tool(name="rows")
        async def stream(self):
            yield "row"

    tools = [Service().pages, Service().stream]
    assert execute(tools, "pages", {"n": 2}).value == [0, 1]
    assert execute(tools, "rows").value == ["row"]
    assert seen.outcomes() == [("pages", "ok"), ("rows", "ok")]


class Colour(enum.Enum):
    RED = "red"


class Line(BaseModel):
    sku: str


def order(
    lines: list[Line],
    due: datetime.date,
    colour: Colour = Colour.RED,
    count: Annotated[int, Field(ge=1, description="How many")] = 1,
    speed: Literal["slow", "fast"] = "slow",
    lock: "threading.Event | None" = None,
    other: "NotImported" = None,  # noqa: F821
):
    return lines[0].sku, due.year, colour.name


def test_rich_parameters_are_described_and_built(seen, execute):
    (definition,) = seen.pipeline().executor(order).schemas()
    schema = definition["function"]["parameters"]
    assert schema["required"] == ["lines", "due"] and schema["additionalProperties"] is False
    count = {"type": "integer", "minimum": 1, "description": "How many", "default": 1}
    assert schema["properties"]["count"] == count
    arguments = {"lines": [{"sku": "a"}], "due": "2027-01-02", "colour": "red"}
    assert execute([order], "order", arguments).value == ("a", 2027, "RED")
    wrong = execute([order], "order", {**arguments, "lines": [{}]})
    assert wrong.outcome == "invalid" and "lines.0.sku" in wrong.content


def test_schemas_come_in_each_apis_form(seen):
    tools = seen.pipeline().executor(add)
    chat = tools.schemas()[0]["function"]
    assert chat["description"] == "Add two numbers."
    assert tools.schemas("anthropic")[0]["input_schema"] == chat["parameters"]
    assert tools.schemas("responses")[0]["parameters"] == chat["parameters"]
    with pytest.raises(ValueError, match="two tools are named 'add'"):
        seen.pipeline().executor(add, add)


@pytest.mark.parametrize("is_async", [False, True])
def test_parallel_calls_overlap_and_keep_their_context(seen, is_async):
    from anthropic.types import ToolUseBlock
    from openai.types.chat import ChatCompletionMessageFunctionToolCall as ChatCall

    all_in = threading.Barrier(4, timeout=10)

    def meet(n: int):
        all_in.wait()
        return n, otelmw.current().identity.tenant

    calls = [
        ("meet", {"n": 0}, "c0"),
        ChatCall(id="c1", type="function", function={"name": "meet", "arguments": '{"n": 1}'}),
        ToolUseBlock(id="c2", type="tool_use", name="meet", input={"n": 2}),
        {"id": "item", "call_id": "c3", "name": "meet", "arguments": '{"n": 3}'},
    ]
    pipeline = seen.pipeline()
    tools = pipeline.executor(meet)

    @pipeline.agent
    def agent():
        return asyncio.run(tools.aexecute_all(calls)) if is_async else tools.execute_all(calls)

    with otelmw.request_context(tenant="acme"):
        results = agent()
    assert [(r.call_id, r.value) for r in results] == [(f"c{n}", (n, "acme")) for n in range(4)]
    assert seen.tree() == [("invoke_agent agent", "ok", [("execute_tool meet", "ok", [])] * 4)]


class Hooks(otelmw.ToolHooks):
    def __init__(self, name, log, early=None, final=None):
        self.name, self.log, self.early, self.final = name, log, early, final

    def before_tool(self, ctx):
        self.log.append(self.name)
        return self.early

    async def after_tool(self, ctx, result):
        self.log.append((self.name, result.outcome))
        return self.final or result


@pytest.mark.parametrize(
    "early", [ToolResult.ok(5), ToolResult.denied("no", "Not you."), ToolResult.invalid()]
)
def test_hooks_short_circuit_and_unwind_through_entered_layers(seen, execute, early):
    log = []
    hooks = [Hooks("a", log), Hooks("b", log, early), Hooks("c", log)]
    result = execute([add], "add", {"a": 1}, middleware=hooks)
    assert log == ["a", "b", ("b", early.outcome), ("a", early.outcome)]
    assert (result.outcome, result.value, result.executed) == (early.outcome, early.value, False)
    assert seen.audit[0]["policy"] == (None if early.outcome == "ok" else "Hooks")


def test_after_tool_can_answer_a_failure_but_not_a_refusal(execute):
    fix = Hooks("fix", [], final=ToolResult.ok("fallback"))
    assert execute([fetch], "fetch", {"key": "k"}, middleware=[fix]).value == "fallback"
    refuse = Hooks("refuse", [], ToolResult.denied())
    assert execute([add], "add", {"a": 1}, middleware=[fix, refuse]).outcome == "denied"


def test_a_result_with_a_lone_surrogate_still_reaches_the_model(seen):
    def list_files():
        return {"name": "\udcff"}

    assert (
        seen.pipeline().executor(list_files).execute("list_files").content == r'{"name":"\udcff"}'
    )
