"""Fixtures and small callers for the tests of limits."""

import pytest
import redis

import otelmw
from tests.support.redis_server import RedisServer

# USD per million tokens.
PRICES = {"m": otelmw.Price(input=3, output=15), "free": otelmw.Price(input=0, output=0)}


@pytest.fixture(scope="module")
def shared_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis_url(shared_server):
    with redis.Redis.from_url(shared_server.url) as client:
        client.flushall()
    return shared_server.url


@pytest.fixture(params=["memory", "redis"])
def store(request):
    return "memory://" if request.param == "memory" else request.getfixturevalue("redis_url")


@pytest.fixture
def acme():
    with otelmw.request_context(tenant="acme", user="u1"):
        yield


def reason_of(function, *args, **kwargs):
    """Why the call was denied, or else `ok`."""
    try:
        function(*args, **kwargs)
    except otelmw.Denied as denied:
        return denied.reason
    return "ok"


def reason_for(function, **identity):
    with otelmw.request_context(**identity):
        return reason_of(function)


def tool_of(pipeline, name="work", cost=None):
    return pipeline.tool(lambda x=0: x, name=name, cost=cost)
