"""What the adapters share."""

import copy
import pickle

import pytest

import otelmw
from otelmw.adapters.discovery import reachable, variables_of
from otelmw.adapters.hooks import hook, intercept
from otelmw.adapters.model_calls import open_model_call, split_provider
from otelmw.adapters.tool_calls import hosted_name

CLERK = object()


class Model:
    def __init__(self, name):
        self.name = name

    def ask(self):
        return self.name

    def count(self):
        return 1


def mark(state, subject, original):
    return f"{state} {original()}"


def test_a_hook_acts_once_and_only_while_active():
    model, states = Model("a"), [None, "guarded"]
    for _ in range(2):
        hook(model, "ask", mark, lambda subject: states.pop(0))
    assert [model.ask(), model.ask(), Model("b").ask()] == ["a", "guarded a", "b"]


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_copy_has_no_hooks_and_keeps_what_they_replaced(duplicate):
    model = Model("a")
    model.count = int
    for name in ("ask", "count"):
        hook(model, name, mark, lambda subject: "guarded")
    other = duplicate(model)
    other.name = "b"
    assert (other.ask(), other.count(), model.count()) == ("b", 0, "guarded 0")


def test_an_intercepted_copy_is_its_own():
    def guard(owner, original):
        return owner.name + original()

    model = Model("a")
    intercept(model, "ask", guard)
    other = copy.copy(model)
    other.name = "b"
    for each in (model, other):
        intercept(each, "ask", guard)
    assert (model.ask(), other.ask()) == ("aa", "bb")


def test_a_cycle_is_walked_once():
    edges = {1: [2, None, 3], 2: [1, 4], 3: [4], 4: []}
    assert reachable(1, edges.get) == [1, 2, 3, 4]


def test_a_function_names_its_closure_and_the_globals_of_nested_code():
    auditor = object()

    def delegate():
        return auditor, lambda: CLERK

    assert variables_of(delegate) == [CLERK, auditor]


@pytest.mark.parametrize(
    ("given", "provider", "name"),
    [
        ("bedrock/amazon.nova-pro-v1:0", "aws.bedrock", "amazon.nova-pro-v1:0"),
        ("mistral/mistral-large", "mistral", "mistral-large"),
        ("gpt-4o", "unknown", "gpt-4o"),
    ],
)
def test_providers_have_the_conventions_names(given, provider, name):
    host_name, model = split_provider(given)
    ctx = open_model_call(otelmw.Pipeline()._plan, model, host_name, [], {})
    assert (ctx.provider, ctx.name) == (provider, name)


@pytest.mark.parametrize(
    ("tool", "name"),
    [
        ({"type": "web_search_20250305", "name": "web_search"}, "web_search"),
        ({"type": "mcp", "server_label": "wiki"}, "wiki"),
        ({"retrieval": None, "google_search": {}}, "google_search"),
    ],
)
def test_a_hosted_tools_name(tool, name):
    assert hosted_name(tool) == name
