"""The examples on the `openai` client, and recorded conversations from end to end."""

import json
import os
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer, call, say

EXAMPLES = Path(__file__).parent.parent / "examples"
SAMPLE = EXAMPLES / "conversations.jsonl"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLES / "replay.py"))


def run(script, *arguments, cwd, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    command = [sys.executable, EXAMPLES / script, *arguments]
    return subprocess.run(command, cwd=cwd, env=env | variables, capture_output=True, text=True)


def texts(row):
    for message in row["messages"]:
        yield message.get("content") or ""
        yield from (one["function"]["arguments"] for one in message.get("tool_calls") or ())


def test_recorded_conversations_give_one_true_record_per_call(example, seen, corpus, corpus_dir):
    name = "airline_conversations.jsonl"
    rows = corpus(name)
    assert max(example["replay"](seen.pipeline(), example["load"](corpus_dir / name))) == 100

    spans = seen.spans
    layers = {"invoke_agent": "agent", "chat": "model", "execute_tool": "tool"}
    counts = Counter(
        (layers[span.attributes["gen_ai.operation.name"]], span.attributes["otelmw.outcome"])
        for span in spans
    )
    assert counts == {
        ("agent", "ok"): 100,
        ("model", "ok"): 1163,
        ("tool", "ok"): 556,
        ("tool", "failed"): 21,
    }
    assert Counter((record["layer"], record["outcome"]) for record in seen.audit) == counts
    assert [r["span_id"] for r in seen.audit] == [f"{s.context.span_id:016x}" for s in spans]
    counters = {"agent": "agent_runs", "model": "model_calls", "tool": "tool_calls"}
    for (layer, outcome), count in counts.items():
        assert seen.metric(f"otelmw_{counters[layer]}_total", outcome=outcome) == count
    cost = sum(span.attributes.get("otelmw.cost.usd", 0) for span in spans)
    assert 0 < cost == pytest.approx(seen.metric("otelmw_cost_usd_total"))

    runs = {span.context.span_id: span for span in spans if span.parent is None}
    children = {span_id: [] for span_id in runs}
    for span in spans:
        root = runs[(span.parent or span.context).span_id]
        assert span.context.trace_id == root.context.trace_id
        assert span.attributes["otelmw.correlation_id"] == root.attributes["otelmw.correlation_id"]
        children[root.context.span_id].append(span.name)
    assert len({span.attributes["otelmw.correlation_id"] for span in runs.values()}) == 100
    for row, names in zip(rows, children.values(), strict=True):
        turns = (message for message in row["messages"] if message["role"] in ("assistant", "tool"))
        expected = [f"execute_tool {m['name']}" if "name" in m else "chat gpt-4o" for m in turns]
        assert names == [*expected, "invoke_agent replay"]

    exported = "\n".join(set(seen.exported().splitlines())).replace("\\", "")
    openings = {text[:24].replace("\\", "") for row in rows for text in texts(row) if text[16:]}
    assert len(openings) > 500
    assert [opening for opening in openings if opening in exported] == []


def test_the_replay_example_runs_on_its_sample(tmp_path):
    done = run("replay.py", SAMPLE, "--trace", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[:3] == [
        "agent runs: 3 (3 ok)",
        "model calls: 5 (5 ok)",
        "tool calls: 3 (2 ok, 1 failed)",
    ]
    assert "3/3" in done.stderr
    assert "refund" in done.stderr


def test_a_file_saved_on_windows_reads_the_same(example, tmp_path):
    path = tmp_path / "saved.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + SAMPLE.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert example["load"](path) == example["load"](SAMPLE)


UNANSWERED = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f"}}]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"\n", "holds no conversations"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b'\n{"messages": [', "line 2: .*Invalid JSON"),
        (b'{"user": "u"}', "line 1: messages: Field required"),
        (b'{"messages": [{"role": "robot"}]}', "line 1: messages.0.role"),
        (json.dumps({"messages": [UNANSWERED]}).encode(), "no tool message answers the call 'c'"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(example, tmp_path, content, cause):
    path = tmp_path / "bad.jsonl"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(example["BadFile"], match=cause):
        example["load"](path)


def test_the_agent_example_denies_a_clerk_the_refund(tmp_path):
    invoice = {"invoice_id": "17"}
    script = [call(("get_invoice", invoice), ("refund", invoice)), say("Ask a manager.")]
    with ModelServer(script) as server:
        done = run("openai_agent.py", cwd=tmp_path, OPENAI_BASE_URL=server.url, OPENAI_API_KEY="k")
    assert (done.returncode, done.stdout) == (0, "Ask a manager.\n"), done.stderr
    looked_up, refused = (message["content"] for message in server.requests[1]["messages"][2:])
    assert "paid" in looked_up
    assert "denied" in refused
    assert "denied" in done.stderr.lower()
