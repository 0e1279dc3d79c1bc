"""Guards that match nothing, or not all that they should."""

import dataclasses
import warnings

import pydantic
import pytest

import otelmw
from otelmw.policies import Authorize, BindIdentity, CircuitBreaker, Validate


def refund(amount: int, tenant_id: str = "") -> str:
    return "refunded"


def capped(*only):
    return Validate(lambda ctx: ctx.arguments["amount"] <= 500, only=only)


@pytest.mark.parametrize("pattern", ["Refund", "refund, pay", " refund", "REF*", "pay refund"])
@pytest.mark.parametrize("way", ["executor", "tool"])
def test_a_slip_is_an_error_that_names_both(pattern, way):
    with pytest.raises(otelmw.PatternError) as error:
        getattr(otelmw.Pipeline(capped(pattern)), way)(refund)
    assert repr(pattern) in str(error.value) and "'refund'" in str(error.value)


def test_a_slip_that_shows_only_in_a_call_refuses_it(seen):
    tool = seen.pipeline().tool(refund)
    with otelmw.request_context(middleware=[capped("Refund")]), pytest.raises(otelmw.Denied):
        tool(9000)
    assert seen.audit[0]["reason"] == "unguarded"


@pytest.mark.parametrize(
    ("policy", "listed"),
    [
        (capped("refnud"), "Validate only='refnud'"),
        (Authorize(roles={"clerk": ["*"]}, disabled=["refnud"]), "Authorize disabled='refnud'"),
        (BindIdentity(tenantid="tenant"), "BindIdentity argument='tenantid'"),
    ],
)
def test_a_near_miss_warns_at_the_callers_line_and_is_explained(policy, listed):
    pipeline = otelmw.Pipeline(policy)
    with pytest.warns(otelmw.PolicyWarning, match="Did you mean") as caught:
        tools = pipeline.executor(refund)
    assert caught[0].filename == __file__
    assert pipeline.explain(tools).unmatched == [listed]


def test_a_pattern_for_another_tool_is_no_mistake():
    def Refund(): ...

    with warnings.catch_warnings(action="error"):
        otelmw.Pipeline(capped("send_*")).executor(refund)
        pipeline = otelmw.Pipeline(capped("Refund"))
        assert pipeline.explain(pipeline.executor(refund, Refund)).unmatched == []


class Query(pydantic.BaseModel):
    tenant_id: str


@dataclasses.dataclass
class Batch:
    queries: list[Query]


def search(batch: Batch) -> str:
    return batch.queries[-1].tenant_id


@pytest.mark.parametrize(("tenant", "reason"), [("acme", None), ("globex", "identity_mismatch")])
def test_identity_is_checked_at_any_depth(seen, tenant, reason):
    pipeline = seen.pipeline(BindIdentity(tenant_id="tenant"))
    queries = [{"tenant_id": "acme"}, {"tenant_id": tenant}]
    with otelmw.request_context(tenant="acme"):
        pipeline.executor(search).execute("search", {"batch": {"queries": queries}})
        with pytest.raises(otelmw.Denied) if reason else warnings.catch_warnings():
            pipeline.tool(search)(Batch([Query(**each) for each in queries]))
    assert [each["reason"] for each in seen.audit] == [reason] * 2


def test_a_circuit_with_a_fallback_opens_for_a_model_that_it_names(seen):
    @seen.pipeline(CircuitBreaker(1, only=["gpt-4o"], fallback=refund)).model(model="gpt-4o")
    def ask():
        raise ConnectionError

    for expected in (ConnectionError, otelmw.Denied):
        with pytest.raises(expected):
            ask()
    assert seen.audit[-1]["reason"] == "circuit_open"
