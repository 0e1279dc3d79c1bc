"""A scripted model on loopback, for the real `openai` and `anthropic` clients.

    with ModelServer([call(("get_invoice", {"id": "17"})), say("Paid.")]) as server:
        openai.OpenAI(base_url=server.url, api_key="test")
        openai.AzureOpenAI(azure_endpoint=server.root, api_key="test", api_version="1")
        anthropic.Anthropic(base_url=server.root, api_key="test")

A reply names no wire format: the request's path picks one, and its `stream` field the framing.
"""

import itertools
import json
import re
import sys
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.model_formats import FORMATS

_call_numbers = itertools.count(1)


@dataclass(frozen=True)
class Tokens:
    """Totals are inclusive: `input` holds both cache counts, and `output` the reasoning."""

    input: int = 100
    output: int = 20
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


@dataclass(frozen=True)
class Reply:
    chunks: tuple = ()
    calls: tuple = ()  # (name, JSON text, id)
    usage: Tokens | None = Tokens()
    model: str | None = None  # by default, the request's
    delay: float = 0
    chunk_delay: float = 0
    cut_after: int | None = None  # drop the connection after this many stream events
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: object = None  # sent as it is

    @property
    def text(self):
        return "".join(self.chunks)


def say(text="", *, chunks=None, **options):
    """Text, streamed word by word unless `chunks` are given. Options are the fields of `Reply`.

    `usage` is `Tokens(...)`, a dict of its fields, or None for a reply that reports none.
    """
    if isinstance(options.get("usage"), dict):
        options["usage"] = Tokens(**options["usage"])
    return Reply(tuple(chunks or re.findall(r"\s*\S+|\s+", text)), **options)


def call(*calls, text="", **options):
    """Tool calls, each `(name, arguments)` or `(name, arguments, id)`; arguments may be text."""
    return say(text, calls=tuple(_tool_call(*each) for each in calls), **options)


def fail(status=500, *, message="scripted failure", **options):
    error = {"type": "api_error", "message": message, "code": None, "param": None}
    return Reply(status=status, body={"type": "error", "error": error}, **options)


def raw(body, **options):
    """A dict goes out as JSON, text or bytes unchanged, and a list as a stream of those events."""
    return Reply(body=body, **options)


def _tool_call(name, arguments, call_id=None):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return name, text, call_id or f"call_{next(_call_numbers)}"


class ModelServer(ThreadingHTTPServer):
    """`script` is a list of replies, used in order, or a function from request body to reply.

    With no script every answer is `say("ok")`. `requests`, `paths` and `headers` grow in step.
    """

    request_queue_size = 1024

    def __init__(self, script=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/v1"
        self.requests, self.paths, self.headers = [], [], []
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self.script = script

    @property
    def script(self):
        return self._script

    @script.setter
    def script(self, script):
        """Assign to go on with another script. A list is copied, and can be appended to."""
        self._script = script if script is None or callable(script) else list(script)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # clients may leave mid-stream
            super().handle_error(request, client_address)

    def reply_to(self, path, headers, body):
        with self._lock:
            self.requests.append(body)
            self.paths.append(path)
            self.headers.append(headers)
            if isinstance(self.script, list):
                # Clients do not retry a 400, so the test fails at once and says why.
                ended = fail(400, message="the script has no more replies")
                return self.script.pop(0) if self.script else ended
        return self.script(body) if self.script else say("ok")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_form = self.headers.get_content_maintype() == "multipart"
        body = {"form": sent} if is_form else json.loads(sent or "{}")
        reply = self.server.reply_to(self.path, self.headers, body)
        self.server.closed.wait(reply.delay)
        content = self._render(reply, body) if reply.body is None else reply.body
        if content is None:
            reply = fail(404, message=f"no such path: {self.path}")
            content = reply.body
        if isinstance(content, list):
            self._stream(reply, content)
        else:
            self._send(reply, content)

    def _render(self, reply, body):
        path = urlsplit(self.path).path
        for ending, (whole, streamed) in FORMATS.items():
            if path.endswith(ending):
                reply = replace(reply, model=reply.model or body.get("model", "scripted"))
                return list(streamed(reply, body)) if body.get("stream") else whole(reply, body)
        return None

    def _start(self, reply, headers):
        self.send_response(reply.status)
        request_ids = {"x-request-id": "req_1", "request-id": "req_1"}
        for name, value in (request_ids | headers | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send(self, reply, content):
        data = _encode(content)
        self._start(reply, {"Content-Type": "application/json", "Content-Length": len(data)})
        self.wfile.write(data)

    def _stream(self, reply, events):
        self._start(reply, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events[: reply.cut_after]:
            named = isinstance(event, dict) and "type" in event
            name = f"event: {event['type']}\n".encode() if named else b""
            data = b"%bdata: %b\n\n" % (name, _encode(event))
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            self.wfile.flush()
            self.server.closed.wait(reply.chunk_delay)
        if reply.cut_after is None:
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.close_connection = True

    def log_message(self, *args):
        pass


def _encode(content):
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()
