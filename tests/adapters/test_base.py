"""What the adapters share."""

import pytest

import otelmw
from otelmw.adapters.base.coverage import hosted_name
from otelmw.adapters.base.models import ModelCall
from otelmw.adapters.base.runs import reachable
from otelmw.cost.hosts import split_provider


def test_a_cycle_is_walked_once():
    edges = {1: [2, None, 3], 2: [1, 4], 3: [4], 4: []}
    assert reachable(1, edges.get) == [1, 2, 3, 4]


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
    ctx = ModelCall(otelmw.Pipeline()._plan, None, model, host_name, [], {}).ctx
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
