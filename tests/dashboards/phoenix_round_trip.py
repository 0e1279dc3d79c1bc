"""A third-party OTLP backend shows the tree that the demo sent. phoenix.sh runs this."""

import json
import os

from tests.dashboards.servers import OTELMW, fetch, running, wait_for
from tests.support.needs import free_port
from tests.support.otlp_receiver import OtlpReceiver

KINDS = {"invoke_agent": "AGENT", "chat": "LLM", "execute_tool": "TOOL"}


class Relay(OtlpReceiver):
    """Passes trace requests on unchanged. The copy that it keeps says what to expect."""

    def __init__(self, to):
        super().__init__()
        self.to = to

    def receive(self, signal, data, headers):
        if signal == "traces":
            fetch(f"{self.to}/v1/traces", data, "application/x-protobuf")
        return super().receive(signal, data, headers)


def sent(span):
    ids = span.trace_id, span.span_id, span.parent_id
    failed = span.proto.status.code == span.proto.status.STATUS_CODE_ERROR
    kind = KINDS[span.attributes["gen_ai.operation.name"]]
    return (*ids, span.name, kind, failed, span.attributes["otelmw.outcome"])


def stored(span):
    ids = span["context"]["trace_id"], span["context"]["span_id"], span["parent_id"]
    failed = span["status_code"] == "ERROR"
    return (*ids, span["name"], span["span_kind"], failed, span["attributes"]["otelmw.outcome"])


def test_phoenix_shows_the_demos_tree(tmp_path):
    port = free_port()
    at = f"127.0.0.1:{port}"
    phoenix = running(
        f"{os.environ['PHOENIX_VENV']}/bin/phoenix",
        "serve",
        PHOENIX_HOST="127.0.0.1",
        PHOENIX_PORT=str(port),
        PHOENIX_WORKING_DIR=str(tmp_path),
        PHOENIX_TELEMETRY_ENABLED="false",
        PHOENIX_ALLOW_EXTERNAL_RESOURCES="false",
        PHOENIX_DISABLE_AGENT_ASSISTANT="true",
    )
    with phoenix, Relay(at) as otlp:
        wait_for("Phoenix", lambda: fetch(f"{at}/healthz"), 120)
        with running(OTELMW, "demo", **otlp.env) as demo:
            assert demo.wait() == 0
        expected = set(map(sent, otlp.spans))

        def read_back():
            spans = json.loads(fetch(f"{at}/v1/projects/default/spans", limit=1000))["data"]
            return len(spans) >= len(expected) and set(map(stored, spans))

        assert wait_for("the spans", read_back) == expected
    print(f"{len(expected)} spans in {len({span[0] for span in expected})} traces came back alike")
