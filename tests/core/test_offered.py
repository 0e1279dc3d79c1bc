"""A model may not be offered a tool that a policy is there to judge and would never see."""

# ruff: noqa: F401, F811 - fixtures are imported
import gc
from collections import UserList

import pytest

import otelmw
from otelmw.core import offered
from otelmw.policies import Authorize, Budget, Redact, Timeout
from tests.support.clients import api, chat, is_async, server

ROLES = {"clerk": ["get_*"]}


def offer(api, *names):
    forms = {
        "chat": lambda name: {"type": "function", "function": {"name": name}},
        "responses": lambda name: {"type": "function", "name": name},
        "messages": lambda name: {"name": name, "input_schema": {"type": "object"}},
    }
    return [forms[api.endpoint](name) for name in names]


async def test_it_is_refused_with_the_way_out(api, seen):
    pipeline = seen.pipeline(Authorize(roles=ROLES))
    with pytest.raises(otelmw.Denied, match=r"'wire_money'.*unguarded=\['tool:wire_money'\]"):
        await api.create(pipeline.wrap(api.client()), tools=offer(api, "wire_money"))
    accepting = pipeline.wrap(api.client(), unguarded=["tool:wire_money"])
    await api.create(accepting, tools=offer(api, "wire_money"))
    assert [each["reason"] for each in seen.audit] == ["unguarded", None]
    assert len(api.server.requests) == 1


@pytest.mark.parametrize("how", ["executor", "decorator"])
async def test_a_tool_that_the_pipeline_runs_may_be_offered(chat, seen, how):
    def wire_money(): ...

    pipeline = seen.pipeline(Authorize(roles=ROLES))
    kept = (pipeline.executor if how == "executor" else pipeline.tool)(wire_money)
    await chat.create(pipeline.wrap(chat.client()), tools=offer(chat, "wire_money"))
    assert kept and seen.outcomes() == [("gpt-4o", "ok")]


async def test_a_tool_of_another_pipeline_is_not_judged_by_this_one(chat, seen):
    kept = seen.pipeline().tool(lambda: None, name="wire_money")
    client = seen.pipeline(Authorize(roles=ROLES)).wrap(chat.client())
    with pytest.raises(otelmw.Denied, match="wire_money"):
        await chat.create(client, tools=offer(chat, kept.__otelmw__.name))


@pytest.mark.parametrize(
    ("policy", "is_refused"),
    [
        (Redact(), False),
        (Timeout(5), False),
        (Timeout(5, only=["*"]), False),
        (Timeout(5, only=["wire_*"]), True),
        (Budget(usd=9, per="all", period="day", store="memory://"), False),
        (Authorize(roles=ROLES, enforce=False), False),
        (Authorize(roles=ROLES, only=["refund"]), False),
    ],
)
async def test_which_policies_count(chat, seen, policy, is_refused):
    client = seen.pipeline(policy).wrap(chat.client())
    try:
        await chat.create(client, tools=offer(chat, "wire_money"))
    except otelmw.Denied:
        assert is_refused
    assert len(chat.server.requests) == (not is_refused)


async def test_a_sole_forced_tool_is_structured_output_and_only_warns(chat, seen):
    client = seen.pipeline(Authorize(roles=ROLES)).wrap(chat.client())
    choice = {"type": "function", "function": {"name": "Invoice"}}
    with pytest.warns(otelmw.PolicyWarning, match="Invoice"):
        await chat.create(client, tools=offer(chat, "Invoice"), tool_choice=choice)
    with pytest.raises(otelmw.Denied):
        await chat.create(client, tools=offer(chat, "Invoice", "wire_money"), tool_choice=choice)


async def test_a_framework_with_no_adapter_is_refused_inside_a_guarded_call(chat, seen):
    @seen.pipeline(Authorize(roles=ROLES)).agent
    async def finance():
        await chat.create(chat.client(), tools=offer(chat, "close_books"))

    seen.pipeline().tool(lambda: None, name="close_books")
    gc.collect()  # a tool of that name that no longer exists vouches for nothing
    with pytest.raises(otelmw.Denied, match="close_books"):
        await finance()
    assert not chat.server.requests


def test_decorating_a_tool_does_not_read_the_names_of_those_before_it(seen):
    class Unread(UserList):
        update = UserList.extend

        def __iter__(self):
            raise AssertionError("so each tool would cost more than the last")

    pipeline = seen.pipeline(Authorize(roles={"clerk": ["get_*"]}))
    pipeline._plan.names = Unread()
    for name in ("get_invoice", "delete_invoice"):
        pipeline.tool(lambda: None, name=name)
    assert len(pipeline._plan.names) == 2


def test_nothing_is_kept_of_a_tool_that_is_gone(seen):
    tool = seen.pipeline().tool(lambda: None, name="short_lived")
    assert "short_lived" in offered._runners
    del tool
    gc.collect()
    assert "short_lived" not in offered._runners
