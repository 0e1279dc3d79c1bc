"""Replay recorded conversations through a wrapped `openai` client and the executor.

    python examples/replay.py examples/conversations.jsonl --trace

Each line of the file is `{"user": "...", "messages": [...]}`, in Chat Completions form; `user` is
optional. A server on loopback gives the recorded replies, so no key or network is needed. Tools
return their recorded results, and one that starts with "Error" counts as failed. Recordings hold
no token counts, so the server estimates four characters to a token.
"""

import argparse
import json
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, Self

import openai
from prometheus_client import CollectorRegistry
from pydantic import BaseModel, Field, ValidationError, model_validator

import otelmw

BAR_WIDTH = 30


class Function(BaseModel):
    name: str = Field(min_length=1)
    arguments: str | dict[str, Any] = "{}"


class ToolCall(BaseModel):
    id: str
    type: Literal["function"] = "function"
    function: Function


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Any] | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None


class Conversation(BaseModel, coerce_numbers_to_str=True):
    user: str | None = None
    messages: list[Message] = Field(min_length=1)

    def results_after(self, turn: int) -> dict[str | None, Any]:
        """The recorded results of one reply's calls. Other replies may use the same IDs."""
        answers = takewhile(lambda message: message.role == "tool", self.messages[turn + 1 :])
        return {answer.tool_call_id: answer.content for answer in answers}

    @model_validator(mode="after")
    def _every_call_has_a_result(self) -> Self:
        for turn, message in enumerate(self.messages):
            for call in message.tool_calls or ():
                if call.id not in self.results_after(turn):
                    raise ValueError(f"no tool message answers the call {call.id!r}")
        return self


class BadFile(Exception):
    """The file cannot be replayed."""


def load(path: Path) -> list[Conversation]:
    """Read the whole file first, so that a bad line stops the replay before it starts."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise BadFile(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise BadFile(f"{path} is not UTF-8 text; save it as UTF-8") from error
    conversations = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                conversations.append(Conversation.model_validate_json(line))
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"])) or "not a conversation on one line"
            raise BadFile(f"{path}, line {number}: {field}: {first['msg']}") from error
    if not conversations:
        raise BadFile(f"{path} holds no conversations")
    return conversations


class RecordedModel(ThreadingHTTPServer):
    """Answers each request with `reply`."""

    reply: Message

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: RecordedModel

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["Content-Length"]))
        message = self.server.reply.model_dump(exclude_none=True)
        finish = "tool_calls" if self.server.reply.tool_calls else "stop"
        completion = {
            "object": "chat.completion",
            "model": json.loads(request)["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": len(request) // 4,
                "completion_tokens": len(json.dumps(message)) // 4,
            },
        }
        body = json.dumps(completion).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args: Any) -> None:
        pass


def recorded_tool(pipeline: otelmw.Pipeline, name: str) -> Callable[..., Any]:
    @pipeline.tool(name=name, failed=lambda result: str(result).startswith("Error"))
    def tool(**arguments: Any) -> Any:
        ctx: Any = otelmw.current()
        return ctx.values["results"][ctx.call_id]

    return tool


def replay(
    pipeline: otelmw.Pipeline, conversations: list[Conversation], model: str = "gpt-4o"
) -> Iterator[int]:
    """Make one run of each conversation, and yield how many are done."""
    messages = (message for conversation in conversations for message in conversation.messages)
    names = {call.function.name for message in messages for call in message.tool_calls or ()}
    tools = pipeline.executor(*(recorded_tool(pipeline, name) for name in sorted(names)))

    @pipeline.agent(name="replay")
    def run(conversation: Conversation) -> None:
        history: list[Any] = [m.model_dump(exclude_none=True) for m in conversation.messages]
        for turn, recorded in enumerate(conversation.messages):
            if recorded.role == "assistant":
                server.reply = recorded
                reply = client.chat.completions.create(model=model, messages=history[:turn])
                with otelmw.request_context(values={"results": conversation.results_after(turn)}):
                    tools.execute_all(reply.choices[0].message.tool_calls)

    with RecordedModel() as server:
        direct = openai.DefaultHttpxClient(trust_env=False)  # no proxy for loopback
        client = pipeline.wrap(openai.OpenAI(base_url=server.url, api_key="-", http_client=direct))
        with client:
            for done, conversation in enumerate(conversations, 1):
                with otelmw.request_context(
                    user=conversation.user or None, correlation_id=f"replay-{done}"
                ):
                    run(conversation)
                yield done


def show_progress(steps: Iterable[int], total: int, *, redraw: bool) -> None:
    for done in steps:
        if redraw or done == total:
            bar = "#" * (BAR_WIDTH * done // total)
            end = "\n" if done == total else "\r"
            print(f"[{bar:{BAR_WIDTH}}] {done}/{total}", end=end, file=sys.stderr, flush=True)


def summary(registry: CollectorRegistry) -> Iterator[str]:
    samples = [sample for family in registry.collect() for sample in family.samples]
    for calls in ("agent_runs", "model_calls", "tool_calls"):
        outcomes: Counter[str] = Counter()
        for sample in samples:
            if sample.name == f"otelmw_{calls}_total" and sample.value:
                outcomes[sample.labels["outcome"]] += int(sample.value)
        parts = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
        yield f"{calls.replace('_', ' ')}: {outcomes.total():,}" + (f" ({parts})" if parts else "")
    cost = sum(sample.value for sample in samples if sample.name == "otelmw_cost_usd_total")
    unpriced = any(s.value for s in samples if s.name == "otelmw_unpriced_calls_total")
    yield "cost: " + ("unknown for this model" if unpriced else f"${cost:.4f}, on estimated tokens")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="gpt-4o", help="the model to price the calls as")
    parser.add_argument("--trace", action="store_true", help="print each run's trace")
    args = parser.parse_args()
    try:
        conversations = load(args.file)
    except BadFile as error:
        sys.exit(f"error: {error}")

    if args.trace or any(name.startswith("OTEL_EXPORTER_OTLP_") for name in os.environ):
        otelmw.setup("replay")
    registry = CollectorRegistry()
    steps = replay(otelmw.Pipeline(registry=registry), conversations, args.model)
    show_progress(steps, len(conversations), redraw=sys.stderr.isatty() and not args.trace)
    otelmw.shutdown()
    print(*summary(registry), sep="\n")


if __name__ == "__main__":
    main()
