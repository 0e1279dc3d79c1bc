"""Compares our counts with those of a real llama.cpp server. `make live` runs it.

The server's side comes from its own Prometheus counters, and not from the replies that we read.
"""

import os
import re
import subprocess
import time

import httpx2
import pytest

import otelmw
from tests.conformance.driver import MODEL, Endpoint, Spec, discover
from tests.conformance.harness import Host
from tests.support.clients import Api, first, got, read
from tests.support.needs import free_port

ASK = [{"role": "user", "content": "Name three colours."}]


class Llama:
    def __init__(self):
        self.port = free_port()
        self.root = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.root}/v1"

    def counted(self):
        """(prompt tokens that it has evaluated, tokens that it has generated)."""
        text = httpx2.get(f"{self.root}/metrics").raise_for_status().text
        names = ("prompt_tokens_total", "tokens_predicted_total")
        return [int(re.search(rf"^llamacpp:{name} (\d+)", text, re.M)[1]) for name in names]


@pytest.fixture(scope="module")
def llama():
    server = Llama()
    command = [os.environ["LLAMA_SERVER"], "--model", os.environ["LLAMA_MODEL"], "--alias", MODEL]
    command += ["--host", "127.0.0.1", "--port", str(server.port), "--metrics", "--offline"]
    command += ["--ctx-size", "2048", "--parallel", "1", "--n-predict", "40", "--log-disable"]
    with subprocess.Popen(command) as process:
        try:
            for _ in range(300):
                try:
                    server.counted()
                    break
                except httpx2.HTTPError:
                    time.sleep(0.1)
            yield server
        finally:
            process.terminate()


@pytest.fixture
def agrees(llama, seen):
    before = llama.counted()

    def check():
        tokens = {
            kind: seen.metric("otelmw_tokens_total", type=kind)
            for kind in ("input", "cache_read", "output")
        }
        theirs = [now - then for now, then in zip(llama.counted(), before, strict=True)]
        assert [tokens["input"], tokens["output"]] == theirs
        assert all(theirs) and {outcome for _, outcome in seen.outcomes()} == {"ok"}
        dollars = (3 * theirs[0] + 0.3 * tokens["cache_read"] + 15 * theirs[1]) / 1e6
        assert seen.metric("otelmw_cost_usd_total") == pytest.approx(dollars)

    return check


@pytest.mark.parametrize("way", ["whole", "streamed", "left at its last event"])
@pytest.mark.parametrize("endpoint", ["chat", "responses", "messages"])
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
async def test_a_client(llama, seen, agrees, is_async, endpoint, way):
    api = Api(llama, endpoint, is_async)
    price = otelmw.Price(input=3, output=15, cache_read=0.3)
    client = seen.pipeline(prices={MODEL: price}).wrap(api.client())
    reply = await api.create(client, messages=ASK, stream=way != "whole")
    if way == "streamed":
        assert api.streamed_text(await read(reply))
    elif way != "whole":
        while not _is_last(await first(reply)):
            pass
        await got(reply.close())
    await got(client.close())
    agrees()


def _is_last(chunk):
    if kind := getattr(chunk, "type", None):
        return kind in ("response.completed", "response.incomplete", "message_stop")
    return chunk.choices[0].finish_reason


FRAMEWORKS = [(each, mode) for each in discover() if not each.tools_only for mode in each.modes]


@pytest.mark.parametrize(("driver", "mode"), FRAMEWORKS, ids=lambda it: getattr(it, "key", it))
async def test_a_framework(llama, seen, agrees, driver, mode):
    host = Host(driver, mode, llama, seen)
    agent = driver.wrap(host.pipeline(), driver.build(Spec(), Endpoint(llama.url)))
    assert await host.ask(agent, "Say only the word yes.")
    agrees()
