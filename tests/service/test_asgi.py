"""The middleware under FastAPI and a real uvicorn server on loopback."""

import asyncio
import threading
from contextlib import contextmanager

import httpx
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from starlette.datastructures import Headers

import otelmw
from otelmw.asgi import RequestContextMiddleware, admitted, metrics_app
from otelmw.policies import Admit, RateLimit
from tests.support.calls import eventually

ACME = {"authorization": "acme"}


async def identify(scope):
    token = Headers(scope=scope).get("authorization")
    if token == "expired":
        raise otelmw.Denied("no_identity")
    return {"tenant": token} if token else None


@contextmanager
def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=0, log_level="critical"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        eventually(lambda: server.started)
        port = server.servers[0].sockets[0].getsockname()[1]
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture(params=["added", "wrapped"])
def client(request, seen):
    pipeline = seen.pipeline(
        Admit(lambda ctx: ctx.identity.tenant != "closed"),
        RateLimit("2/hour", per="tenant", layer="agent", store="memory://"),
    )
    whoami = pipeline.tool(name="whoami")(lambda: otelmw.current().identity.tenant)
    app = FastAPI()
    app.add_route("/metrics", metrics_app(seen.registry))

    @pipeline.agent
    async def talk(chunks):
        for _ in range(chunks):
            yield f"{whoami()}\n"
            await asyncio.sleep(0.01)

    @app.get("/stream")
    async def stream(chunks: int = 2):
        return StreamingResponse(await admitted(talk(chunks)))

    @app.get("/plain")
    def plain():
        return pipeline.agent(name="plain")(otelmw.outgoing_headers)()

    @app.get("/broken")
    def broken():
        raise KeyError

    if request.param == "added":
        app.add_middleware(RequestContextMiddleware, identify=identify)
    else:
        app = RequestContextMiddleware(app, identify)
    with serving(app) as client:
        yield client


def test_identity_and_the_correlation_id_last_through_a_streamed_body(seen, client):
    response = client.get("/stream", headers={**ACME, "X-Correlation-ID": "req-17"})
    assert (response.text, response.headers["x-correlation-id"]) == ("acme\nacme\n", "req-17")
    assert {(call["tenant"], call["correlation_id"]) for call in seen.audit} == {("acme", "req-17")}
    assert client.get("/stream?chunks=0", headers=ACME).text == ""


@pytest.mark.parametrize("bad", [b"x" * 129, b"a b", b'a"}', b"\xff"])
def test_an_unfit_correlation_id_is_replaced(seen, client, bad):
    echoed = client.get("/plain", headers={**ACME, "x-correlation-id": bad}).headers
    assert echoed["x-correlation-id"] == seen.audit[0]["correlation_id"]
    assert len(echoed["x-correlation-id"]) == 32


@pytest.mark.parametrize("path", ["/plain", "/stream"])
def test_a_refused_run_gets_its_status(client, path):
    def get(token):
        return client.get(path, headers={"authorization": token} if token else {})

    tokens = [None, "expired", "closed", "acme", "acme"]
    assert [get(token).status_code for token in tokens] == [401, 401, 403, 200, 200]
    limited = get("acme")
    assert limited.status_code == 429 and 3500 < int(limited.headers["retry-after"]) <= 3600
    body = {"error": "rate_limited", "correlation_id": limited.headers["x-correlation-id"]}
    assert limited.json() == body


def test_any_other_error_is_the_frameworks_own(client):
    response = client.get("/broken")
    assert (response.status_code, response.text) == (500, "Internal Server Error")


def test_a_client_that_leaves_cancels_the_run(seen, client):
    with client.stream("GET", "/stream?chunks=1000", headers=ACME) as response:
        next(response.iter_lines())
    eventually(lambda: seen.outcomes("agent"))
    assert seen.outcomes("agent") == [("talk", "cancelled")]
    assert 'otelmw_calls_in_flight{layer="agent"} 0.0' in client.get("/metrics").text


def test_the_trace_and_correlation_id_cross_services_and_identity_does_not(seen, client):
    @seen.pipeline().tool
    def call_service(token):
        headers = {**otelmw.outgoing_headers(), "baggage": "tenant=globex", **token}
        assert "secret" not in str(headers)
        return client.get("/plain", headers=headers)

    with otelmw.request_context(tenant="secret", user="secret", correlation_id="c1"):
        onward = call_service(ACME).json()
        assert call_service({}).status_code == 401
    remote, local = seen.spans[:2]
    assert remote.parent.span_id == local.context.span_id
    assert (seen.audit[0]["tenant"], onward["x-correlation-id"]) == ("acme", "c1")
    assert f"{local.context.trace_id:032x}" in onward["traceparent"]
    client.get("/plain", headers=ACME)
    assert seen.spans[-1].parent is None


def test_the_metrics_app_gives_exemplars_to_a_scraper_that_asks(client):
    client.get("/plain", headers=ACME)
    scraped = client.get(
        "/metrics", headers={"accept": "application/openmetrics-text; version=1.0.0"}
    )
    assert "# {trace_id=" in scraped.text and scraped.text.endswith("# EOF\n")
