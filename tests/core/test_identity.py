import asyncio
import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest

import otelmw
from otelmw import request_context


@pytest.fixture
def look(seen):
    return seen.pipeline().tool(name="look")(otelmw.current)


def test_naming_any_identity_field_replaces_the_whole_identity(look):
    with request_context(tenant="acme", user="u1", roles=["admin"], correlation_id="c1"):
        with request_context(values={"db": 1}):
            kept = look()
        with request_context(user="u2"):
            replaced = look()
    assert kept.identity == otelmw.Identity("acme", "u1", frozenset({"admin"}))
    assert kept.values == {"db": 1}
    assert (replaced.identity, replaced.correlation_id) == (otelmw.Identity(user="u2"), "c1")
    assert not look().identity and otelmw.current() is None


def test_identity_cannot_be_changed(look):
    claims = {"scopes": ["read"]}
    with request_context(tenant="acme", claims=claims):
        claims["scopes"].append("write")
        ctx = look()
    assert ctx.identity.claims == {"scopes": ("read",)}
    with pytest.raises(dataclasses.FrozenInstanceError):
        ctx.identity.tenant = "globex"
    with pytest.raises(AttributeError):
        ctx.identity = otelmw.Identity("globex")


@pytest.mark.parametrize("bad", [{"roles": "admin"}, {"tenant": 7}, {"user": "u" * 513}])
def test_a_bad_identity_names_its_field(bad):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))), request_context(**bad):
        pytest.fail("entered")


def test_each_run_gets_a_correlation_id_and_children_copy_its_metadata(seen, look):
    @seen.pipeline().agent
    def agent():
        otelmw.current().metadata["step"] = 1
        look().metadata["step"] = 2
        return otelmw.current(), look()

    (run, child), (other, _) = agent(), agent()
    assert child.metadata == {"correlation_id": run.correlation_id, "step": 1}
    assert child.parent is run and run.correlation_id != other.correlation_id


def test_request_middleware_runs_inside_the_pipelines_own(seen):
    order = []

    def noting(name):
        async def note(ctx: otelmw.ToolContext, call_next):
            order.append(name)
            await call_next()

        return note

    tool = seen.pipeline(noting("pipeline")).tool(lambda: None)
    with request_context(middleware=[noting("request")]), request_context(middleware=[]):
        tool()
    tool()
    assert order == ["pipeline", "request", "pipeline"]


def test_tenants_and_traces_stay_apart_in_a_shared_pool_with_or_without_bind(seen, look):
    @seen.pipeline().agent
    def agent(pool):
        bound = otelmw.bind(look)
        return [pool.submit(bound) for _ in range(20)], pool.submit(look)

    with ThreadPoolExecutor(2) as pool:
        for tenant in ("acme", "globex"):
            with request_context(tenant=tenant):
                bound, unbound = agent(pool)
            assert {future.result().identity.tenant for future in bound} == {tenant}
            assert unbound.result().identity.tenant == tenant
            assert not pool.submit(look).result().identity
    traces = {(call["tenant"], call["trace_id"]) for call in seen.audit if call["tenant"]}
    assert len(traces) == 2


def test_bind_carries_identity_into_a_coroutine_on_another_loop(look):
    async def later():
        return look().identity.tenant

    with request_context(tenant="acme"):
        bound = otelmw.bind(later)
    assert asyncio.run(bound()) == "acme"
