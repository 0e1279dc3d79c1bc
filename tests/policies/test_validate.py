import dataclasses
import datetime
import enum
import json
import math
import socket
import uuid
from decimal import Decimal
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, RootModel

from otelmw import Invalid, Rejected
from otelmw.core import onion
from otelmw.policies import Validate, ValidateResult, schemas
from otelmw.policies.json_values import JsonCopy, Limits
from otelmw.tools.calls import requested_call
from tests.support.calls import KINDS, as_kind, invoke

each_kind = pytest.mark.parametrize("kind", KINDS)


class Colour(enum.Enum):
    RED = "red"


class Line(BaseModel):
    unit_price: float = Field(le=10, alias="unitPrice")
    note: str = Field(exclude=True)


@dataclasses.dataclass
class Point:
    x: int


class Connection:
    pass


def refund(amount: Annotated[float, Field(le=100)] | None = None, lines: list[Line] = ()):
    return amount


def echo(value):
    return "ran"


def hosted(seen, schema, arguments):
    """A call as an adapter makes it, with a host's schema."""
    plan = seen.pipeline(Validate())._plan
    return onion.call(requested_call(plan, "t", arguments, schema=schema), lambda ctx: "ran")


@each_kind
def test_the_schema_comes_before_the_check(seen, kind):
    function = as_kind(kind, str)
    function.__annotations__["x"] = int
    tool = seen.pipeline(Validate(lambda ctx: ctx.arguments["x"] < 5 or "Too many.")).tool(function)
    assert invoke(kind, tool, 1) == "1"
    with pytest.raises(Invalid, match='x: value is not of type "integer"'):
        invoke(kind, tool, "1")
    with pytest.raises(Invalid, match="Too many"):
        invoke(kind, tool, 9)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ({"amount": 101}, "amount: value is greater than the maximum of 100"),
        ({"amount": "marker"}, 'amount: value is not of type "number"'),
        ({"lines": [{"unitPrice": 11, "note": "marker"}]}, "lines.0.unitPrice: value is greater"),
        ({"lines": [{"note": "marker"}]}, '"unitPrice" is a required property'),
        ({"amont": 1}, "'amont' was unexpected"),
        ({"amount": math.nan}, "amount: value must be a finite number"),
        ({"amount": -math.inf}, "finite"),
        ({"amount": Decimal("NaN")}, "finite"),
        ('{"amount": 1e999}', "finite"),
        ({"amount": 10**400}, "maximum"),
        ({"lines": [Line.model_construct(unit_price=math.nan, note="")]}, "lines.0.unitPrice"),
        ({"lines": [{"unitPrice": 1, "note": "\ud800"}], "amount": "\ud800"}, ""),
    ],
)
def test_the_model_is_told_what_to_fix_and_telemetry_is_not(seen, arguments, hint):
    result = seen.pipeline(Validate()).executor(refund).execute("refund", arguments)
    assert (result.outcome, result.reason, result.executed) == ("invalid", "bad_arguments", False)
    assert hint in result.content
    assert "marker" not in result.content
    assert result.error.message not in seen.exported()


def test_a_direct_call_may_pass_python_objects(seen):
    @seen.pipeline(Validate()).tool
    def book(
        line: Line,
        colour: Colour,
        day: datetime.date,
        pair: tuple[int, str],
        tags: set[str],
        point: Point,
        price: Decimal,
        key: uuid.UUID,
        data: bytes,
        by_number: dict[int, str],
        numbers: RootModel[list[int]],
        db: Connection,
        rows,
    ):
        return line, list(rows)

    line, day = Line(unitPrice=1, note="n"), datetime.date(2026, 1, 2)
    plain = [line, Colour.RED, day, (1, "a"), {"t"}, Point(1), Decimal("1.5"), uuid.uuid4()]
    given = [*plain, b"\xff", {1: "a"}, RootModel[list[int]]([1]), Connection()]
    assert book(*given, iter([1, 2])) == (line, [1, 2])
    with pytest.raises(Invalid, match="line: value is not of type"):
        book(day, *given[1:], [])


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def cycle():
    value = []
    value.append(value)
    return value


def doubling():
    value = [0]
    for _ in range(50):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    "make",
    [lambda: nested(5000), cycle, doubling, lambda: "x" * 4_000_001, lambda: [0] * 100_001],
)
def test_arguments_past_a_limit_are_refused(seen, make):
    tools = seen.pipeline(Validate()).executor(echo)
    assert tools.execute("echo", {"value": make()}).reason == "arguments_too_large"
    assert tools.execute("echo", {"value": [nested(50), "x" * 10**6]}).value == "ran"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.floats(-9, 9),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=10,
)


@given(JSON)
def test_json_is_judged_as_it_is(value):
    assert json.dumps(JsonCopy(Limits()).of(value)) == json.dumps(value)


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$schema"])
def test_a_reference_is_never_fetched(seen, tmp_path, keyword):
    (file := tmp_path / "any.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for address in (file.as_uri(), f"http://127.0.0.1:{server.getsockname()[1]}/any.json"):
            with pytest.raises(ValueError, match="Schema"):
                ValidateResult(schema={keyword: address})
            with pytest.raises(Exception, match="bad_schema"):
                hosted(seen, {keyword: address}, {})
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_schema_is_compiled_once_however_it_is_handed_over(seen):
    before = schemas._compiled.cache_info().misses
    for _ in range(3):
        assert hosted(seen, {"required": ["once"]}, {"once": 1}) == "ran"
    assert schemas._compiled.cache_info().misses == before + 1
    assert hosted(seen, None, {"any": 1}) == "ran"


def test_a_schema_that_is_edited_in_place_binds(seen):
    schema = {"properties": {"n": {"const": 1}}}
    assert hosted(seen, schema, {"n": 1}) == "ran"
    schema["properties"]["n"]["const"] = True
    with pytest.raises(Invalid):
        hosted(seen, schema, {"n": 1})


@each_kind
def test_a_bad_result_never_reaches_the_caller(seen, kind):
    policy = ValidateResult(lambda ctx: "bad" not in ctx.result)
    tool = seen.pipeline(policy).tool(as_kind(kind, str))
    assert invoke(kind, tool, "good") == "good"
    with pytest.raises(Rejected, match="bad_result"):
        invoke(kind, tool, "bad")
    assert seen.outcomes() == [("work", "ok"), ("work", "failed")]


@pytest.mark.parametrize("enforce", [True, False])
def test_a_stream_is_held_only_when_enforced(seen, enforce):
    made = []

    @seen.pipeline(ValidateResult(schema={"minItems": 2}, enforce=enforce)).tool
    def count():
        for number in range(2):
            made.append(number)
            yield number

    assert [len(made) for _ in count()] == ([2, 2] if enforce else [1, 2])
    assert not seen.metric("otelmw_policy_refusals_total")


@pytest.mark.parametrize("schema", [Point, {"required": ["x"], "type": "object"}])
@pytest.mark.parametrize("value", [{"y": "marker"}, None, {"x": math.nan}, cycle()])
def test_the_model_hears_that_the_tool_ran_but_not_its_result(seen, schema, value):
    pipeline = seen.pipeline(ValidateResult(schema=schema))
    assert pipeline.tool(lambda: Point(1))() == Point(1)
    result = pipeline.executor(pipeline.tool(lambda: value, name="t")).execute("t")
    assert (result.reason, result.value, result.executed) == ("bad_result", None, True)
    assert "The tool ran" in result.content
    assert "marker" not in result.content + seen.exported()


def test_a_returned_failure_is_not_held_to_the_contract(seen):
    tool = seen.pipeline(ValidateResult(lambda ctx: ctx.result["id"] == 1)).tool(dict.fromkeys)
    assert tool(["isError"], True) == {"isError": True}
    assert seen.audit[0]["reason"] == "tool_error"


def test_a_models_reply_can_be_checked(seen):
    pipeline = seen.pipeline(ValidateResult(schema=list[int], layer="model"))
    with pytest.raises(Rejected):
        pipeline.model(lambda messages: ["one"])([])
    assert pipeline.tool(echo)(1) == "ran"


def test_a_returned_iterator_fits_no_schema(seen):
    with pytest.raises(Rejected):
        seen.pipeline(ValidateResult(schema=list[int])).tool(lambda: iter(["one"]))()
