"""Admit, BindIdentity and Authorize, and what all refusing policies share."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest

import otelmw
from otelmw import Abort, Denied, request_context
from otelmw.policies import Admit, Authorize, BindIdentity, RateLimit, Validate, ValidateResult
from tests.support.calls import KINDS, as_kind, invoke

each_kind = pytest.mark.parametrize("kind", KINDS)


def get_invoice(tenant_id: str, invoice_id: str = "1"):
    return tenant_id


def search(tenant_id: str | None = None):
    return tenant_id


def anything(**options):
    return options


def ping():
    return "pong"


def crash(ctx):
    raise ConnectionError("secret-host")


def setting(**arguments):
    @otelmw.tool_middleware
    async def rewrite(ctx, call_next):
        ctx.arguments.update(arguments)
        await call_next()

    return rewrite


@each_kind
def test_admit_needs_an_identity_and_the_rule(seen, kind):
    ran = []
    agent = seen.pipeline(Admit(lambda ctx: ctx.identity.tenant == "acme")).agent(
        as_kind(kind, ran.append)
    )
    with pytest.raises(Denied, match="no_identity"):
        invoke(kind, agent, 1)
    with request_context(tenant="globex"), pytest.raises(Denied, match="unauthorized"):
        invoke(kind, agent, 2)
    with request_context(tenant="acme"):
        invoke(kind, agent, 3)
    assert ran == [3]


@each_kind
def test_identity_is_filled_or_must_match(seen, kind):
    tool = seen.pipeline(BindIdentity(x="tenant")).tool(as_kind(kind, str))
    with request_context(tenant="acme"):
        assert invoke(kind, tool) == invoke(kind, tool, "acme") == "acme"
        with pytest.raises(Denied, match="identity_mismatch"):
            invoke(kind, tool, "globex")
    with pytest.raises(Denied, match="no_identity"):
        invoke(kind, tool, "acme")


def test_a_tenant_from_the_model_is_denied_under_the_real_one(seen):
    tools = seen.pipeline(BindIdentity(tenant_id="tenant")).executor(get_invoice)
    with request_context(tenant="acme"):
        result = tools.execute("get_invoice", '{"tenant_id": "globex"}')
    assert (result.outcome, result.executed) == ("denied", False)
    assert seen.spans[0].attributes["otelmw.tenant"] == seen.audit[0]["tenant"] == "acme"
    assert "globex" not in seen.exported()


class EqualToAll(str):
    def __eq__(self, other):
        return True

    def __ne__(self, other):
        return False


@pytest.mark.parametrize("given", [1, True, 1.0, "1 ", "", ["1"], b"1", EqualToAll("2")], ids=repr)
def test_only_the_very_value_matches(seen, given):
    tools = seen.pipeline(BindIdentity(tenant_id="tenant")).executor(get_invoice)
    with request_context(tenant="1"):
        assert tools.execute("get_invoice", {"tenant_id": given}).reason == "identity_mismatch"


def test_optional_open_and_absent_parameters(seen):
    tools = seen.pipeline(BindIdentity(tenant_id="tenant")).executor(search, anything, ping)
    named = seen.pipeline(BindIdentity(tenant_id="tenant", only=["*"])).executor(anything, ping)
    assert tools.execute("search").reason == "no_identity"
    assert tools.execute("ping").value == "pong"
    with request_context(tenant="acme"):
        assert tools.execute("search").value == "acme"
        assert tools.execute("search", '{"tenant_id": null}').value == "acme"
        assert tools.execute("anything", {"tenant_id": "globex"}).reason == "identity_mismatch"
        assert tools.execute("anything").value == {}
        assert named.execute("anything").value == {"tenant_id": "acme"}
        assert named.execute("ping").value == "pong"


def test_users_claims_and_functions_bind(seen):
    policy = BindIdentity(a="user", b="claims.org", c=lambda ctx: ctx.values["c"], only=["*"])
    tools = seen.pipeline(policy).executor(anything)
    with request_context(user="u1", claims={"org": 0}, values={"c": 7}):
        assert tools.execute("anything").value == {"a": "u1", "b": 0, "c": 7}
        assert tools.execute("anything", {"b": False}).reason == "identity_mismatch"


def test_tenants_that_share_a_pool_keep_their_own_identity(seen):
    tool = seen.pipeline(BindIdentity(tenant_id="tenant")).tool(search)
    with ThreadPoolExecutor(2) as pool:
        futures = []
        for tenant in ["acme", "globex"] * 10:
            with request_context(tenant=tenant):
                futures.append(pool.submit(otelmw.bind(tool)))
                lost = pool.submit(tool)
    assert [future.result() for future in futures] == ["acme", "globex"] * 10
    assert lost.exception().reason == "no_identity"


@each_kind
@pytest.mark.parametrize(
    ("identity", "reason"),
    [
        ({"roles": ["clerk", "worker"]}, None),
        ({"roles": ["clerk"]}, "unauthorized"),
        ({"roles": ["*"]}, "unauthorized"),
        ({"user": "u1"}, "unauthorized"),
        ({}, "no_identity"),
    ],
)
def test_roles_grant_tools(seen, kind, identity, reason):
    policy = Authorize(roles={"clerk": ["get_*"], "worker": ["wo*"]})
    tool = seen.pipeline(policy).tool(as_kind(kind, str))
    with request_context(**identity):
        if reason is None:
            assert invoke(kind, tool, 1) == "1"
        else:
            with pytest.raises(Denied, match=reason):
                invoke(kind, tool, 1)


@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        (Authorize(), "unauthorized"),
        (Authorize(roles={}), "unauthorized"),
        (Authorize(lambda ctx: True, roles={"clerk": ["*"]}), "unauthorized"),
        (Authorize(lambda ctx: False, roles={"admin": ["*"]}), "unauthorized"),
        (Authorize(lambda ctx: True, roles={"admin": ["*"]}), None),
        (Authorize(roles={"admin": ["*"]}, disabled=["p*"]), "disabled"),
        (Authorize(lambda ctx: True, disabled=["ping"]), "disabled"),
        (Authorize(only=["other"]), None),
    ],
)
def test_everything_must_allow(seen, policy, reason):
    with request_context(roles=["admin"]):
        assert seen.pipeline(policy).executor(ping).execute("ping").reason == reason


@each_kind
@pytest.mark.parametrize("answer", [True, False, None, 1, "", "Ask a manager.", [True]], ids=repr)
def test_an_async_rule_allows_only_with_true(seen, kind, answer):
    async def rule(ctx):
        await asyncio.sleep(0)
        return answer

    tool = seen.pipeline(Authorize(rule)).tool(as_kind(kind, str))
    if answer is True:
        assert invoke(kind, tool, 1) == "1"
        return
    with pytest.raises(Denied) as refusal:
        invoke(kind, tool, 1)
    assert (refusal.value.message == answer) == (answer == "Ask a manager.")
    assert "manager" not in seen.exported()


@each_kind
@pytest.mark.parametrize("policy", [Authorize, Validate, ValidateResult])
def test_a_crashing_rule_aborts(seen, kind, policy):
    with pytest.raises(Abort, match="ConnectionError"):
        invoke(kind, seen.pipeline(policy(crash)).tool(as_kind(kind, str)))
    assert "secret-host" not in seen.exported()


@each_kind
@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        (Authorize(enforce=False), "unauthorized"),
        (Authorize(crash, enforce=False), "aborted"),
        (Validate(lambda ctx: False, enforce=False), "bad_arguments"),
        (ValidateResult(schema={"type": "object"}, enforce=False), "bad_result"),
        (ValidateResult(crash, enforce=False), "aborted"),
        (BindIdentity(x="user", enforce=False), "no_identity"),
        (BindIdentity(x="tenant", enforce=False), None),
    ],
)
def test_a_policy_on_trial_records_and_changes_nothing(seen, kind, policy, reason):
    with request_context(tenant="acme"):
        assert invoke(kind, seen.pipeline(policy).tool(as_kind(kind, str))) == "0"
    assert seen.outcomes() == [("work", "ok")]
    labels = {"enforced": "false", "reason": reason} if reason else {}
    assert seen.metric("otelmw_policy_refusals_total", **labels) == bool(reason)


@pytest.mark.parametrize(
    ("guard", "tenant", "reason"),
    [
        (BindIdentity(tenant_id="tenant"), "globex", "identity_mismatch"),
        (Validate(), 7, "bad_arguments"),
        (Authorize(lambda ctx: ctx.arguments["tenant_id"] == "acme"), "globex", "unauthorized"),
    ],
)
def test_guards_judge_what_inner_middleware_has_changed(seen, guard, tenant, reason):
    tools = seen.pipeline(guard, setting(tenant_id=tenant)).executor(get_invoice)
    with request_context(tenant="acme"):
        result = tools.execute("get_invoice", {"tenant_id": "acme"})
    assert (result.reason, result.executed) == (reason, False)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_each_refusal_is_recorded_in_any_order(seen, order):
    policies = [
        Validate(),
        Authorize(roles={"clerk": ["get_*", "search"]}),
        RateLimit("1/minute", per="tenant", store="memory://", only=["search"]),
    ]
    tools = seen.pipeline(*(policies[at] for at in order)).executor(get_invoice, search, ping)
    with request_context(tenant="acme", roles=["clerk"]):
        for name in ("search", "get_invoice", "ping", "search"):
            tools.execute(name)
    reasons = [span.attributes.get("otelmw.reason") for span in seen.spans]
    assert reasons == [None, "bad_arguments", "unauthorized", "rate_limited"]


def test_importing_the_policies_loads_no_heavy_library():
    heavy = "{'jsonschema_rs', 're2', 'limits', 'redis', 'pydantic'}"
    script = f"import sys, otelmw.policies; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
