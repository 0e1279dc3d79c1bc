"""Reading OpenAI and Anthropic shaped replies, as dicts or SDK objects."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from otelmw.core.reply import Reply
from otelmw.cost.counts import Fields, all_fields, fields, read_usage
from otelmw.cost.extras import EXTRAS, read_extras, read_hosted_tools

_TELLING = frozenset({"choices", "error", "object", "usage"})
_SILENT_EVENTS = frozenset({"content_block_start", "content_block_stop", "ping"})
_ONLY_OUTPUT = frozenset({"content_block_delta", "response.output_text.delta"})
_RESPONSE_ENDS = ("response.completed", "response.failed", "response.incomplete")
_RESPONSE_OUTPUT = (".delta", ".done", ".partial_image")
_OUTPUT_FIELDS = (
    "tool_calls",
    "reasoning_content",
    "reasoning",
    "refusal",
    "audio",
    "function_call",
)


def read_reply(reply: object) -> Reply | None:
    """Read a chat completion, response, embedding or Anthropic message; None for anything else."""
    body = all_fields(reply)
    if body.keys().isdisjoint(_TELLING) and body.get("type") != "message":
        return None
    read = _reply(body, body.get("usage"))
    return read if read.usage is not None or _is_reply(body) or _is_error(body) else None


def _reply(body: Fields, block: object) -> Reply:
    choices, counts = body.get("choices"), all_fields(block)
    reasons: tuple[str, ...] = ()
    error = body.get("error")
    if type(choices) is list:
        for choice in choices:
            if type(reason := fields(choice).get("finish_reason")) is str:
                reasons += (reason,)
                if reason == "error":
                    error = error or all_fields(choice).get("error")
    elif type(reason := body.get("stop_reason") or body.get("status")) is str:
        reasons = () if reason in ("in_progress", "queued") else (reason,)
    reply_id, model = body.get("id"), body.get("model")
    reply = Reply(
        reply_id if type(reply_id) is str and reply_id else None,
        model if type(model) is str and model else None,
        reasons,
        read_usage(counts, body),
    )
    if error or "failed" in reasons or "error" in reasons:
        reply.failure, reply.is_free = _status_of(error), True
    if not EXTRAS.isdisjoint(counts):
        read_extras(reply, counts, body)
    if type(body.get("output")) is list:
        read_hosted_tools(reply, body)
    elif body.get("container"):  # Anthropic bills code execution by the hour
        reply.has_unknown_fee = True
    return reply


def _status_of(error: object) -> int:
    details = fields(error)
    code = str(details.get("code") or details.get("status") or "")
    if code.isascii() and code.isdigit() and len(code) == 3 and code[0] in "45":
        return int(code)
    return 400 if "invalid" in f"{code} {details.get('type')}" else 500


def _is_error(body: Fields) -> bool:
    """Tell a provider's error from a field of that name in the application's own data."""
    error = body.get("error")
    return bool(error) and ("choices" in body or "usage" in body or "message" in fields(error))


def _is_reply(body: Fields) -> bool:
    """Tell a reply with no usage from the application's own data, which must not be exported."""
    if type(choices := body.get("choices")) is list:
        return "model" in body or any("message" in fields(choice) for choice in choices)
    if body.get("object") == "response":
        return True
    return "model" in body and (
        "usage" in body or body.get("type") == "message" or body.get("object") == "list"
    )


class ReplyReader:
    """Follows one stream of chat completion chunks, Responses events or Anthropic events."""

    __slots__ = ("_body", "_choices", "_counted", "_finished", "_lines", "_named", "_reasons")

    def __init__(self, choices: object = 1) -> None:
        self._choices = choices if type(choices) is int else 1
        self._body: dict[str, Any] = {}  # the reply as it would be unstreamed
        self._reasons: dict[int, str] = {}
        self._lines: list[str] = []  # a JSON body that came in place of events
        self._named = False
        self._counted = False  # an Anthropic stream has reported its output
        self._finished = False  # until then, counts are running totals and not the bill

    @property
    def reply(self) -> Reply:
        """The reply so far."""
        if self._lines:
            with contextlib.suppress(ValueError):
                return read_reply(json.loads("\n".join(self._lines))) or Reply()
        reply = _reply(self._body, self._body.get("usage") if self._finished else None)
        if self._reasons:
            reply.finish_reasons = tuple(reason for _, reason in sorted(self._reasons.items()))
        return reply

    @property
    def is_over(self) -> bool:
        """Whether the model has said its last. Only the usage may be still to come."""
        return self._finished and not 0 < len(self._reasons) < self._choices

    def overhearing(self, decode: Callable[[str], Any]) -> Callable[[str], Any]:
        """An event decoder's `decode`, which drops each line of a body that holds no events."""

        def noting(line: str) -> Any:
            if self._lines or line.lstrip().startswith("{"):
                self._lines.append(line)
            return decode(line)

        return noting

    def skim(self, chunk: Any) -> bool:
        """`feed`, once output has begun. Nearly all chunks then say nothing more."""
        try:
            event = chunk.__dict__
            if "choices" not in event:
                if event["type"] in _ONLY_OUTPUT:
                    return True
            elif self._named and event["usage"] is None:
                (choice,) = event["choices"]
                if choice.finish_reason is None:
                    return True
        except (AttributeError, KeyError, TypeError, ValueError):  # not as an SDK shapes it
            pass
        return self.feed(chunk)

    def feed(self, chunk: object) -> bool:
        """Take the next chunk, and return whether it carries output."""
        event = fields(chunk)
        choices = event.get("choices")
        if type(choices) is not list:
            kind = event.get("type")
            if type(kind) is not str:
                return self._feed_untyped(event)
            return kind == "content_block_delta" or self._feed_event(kind, event)
        output = False
        for choice in map(fields, choices):
            if fields(choice.get("delta")).get("content") or _has_other_output(choice):
                output = True
            if choice.get("finish_reason"):
                self._finish(choice, chunk)
        if not self._named or event.get("usage") is not None:
            self._keep(event)
            self._finished |= not choices and event.get("usage") is not None
        return output

    def _feed_untyped(self, event: Fields) -> bool:
        """Some endpoints leave `choices` out of the chunk that carries usage."""
        if read_usage(event.get("usage"), event) is None:
            return True
        self._keep(event)
        self._finished = True
        return False

    def _feed_event(self, kind: str, event: Fields) -> bool:
        if kind.startswith("response."):
            if kind.endswith(_RESPONSE_OUTPUT):
                return True
            if response := fields(event.get("response")):
                self._body = dict(response)
                self._finished = kind in _RESPONSE_ENDS
        elif kind == "message_start":
            message = fields(event.get("message"))
            self._keep(message)
            # Copied, because the SDK's stream helper goes on changing this object.
            self._body["usage"] = dict(all_fields(message.get("usage")))
        elif kind == "message_delta":
            self._update_totals(event)
        elif kind == "error":
            self._body["error"], self._finished = event.get("error") or event, True
        elif kind == "message_stop":
            self._finished = self._counted
        elif kind == "chunk" and "snapshot" in event:  # from OpenAI's stream helper
            return self.feed(event.get("chunk"))
        else:
            return kind not in _SILENT_EVENTS
        return False

    def _update_totals(self, event: Fields) -> None:
        totals = all_fields(event.get("usage")).items()
        known = {name: total for name, total in totals if total is not None}
        self._body["usage"] = {**fields(self._body.get("usage")), **known}
        for name in ("stop_reason", "container"):
            if value := fields(event.get("delta")).get(name):
                self._body[name] = value
        self._counted |= "output_tokens" in known
        self._finished = self._counted and "stop_reason" in self._body

    def _keep(self, event: Fields) -> None:
        for name in ("id", "model", "service_tier", "usage"):
            if value := event.get(name):
                self._body[name] = value
        if "choices" in event:
            self._body["choices"] = None  # so that its usage is not read as an embedding's
        self._named = "model" in self._body  # Azure's first chunk has empty names

    def _finish(self, choice: Fields, chunk: object) -> None:
        index, reason = choice.get("index"), choice["finish_reason"]
        if type(reason) is str:
            self._reasons[index if type(index) is int else 0] = reason
            self._finished = True
            if reason == "error":
                self._body["error"] = all_fields(chunk).get("error") or reason


def _has_other_output(choice: Fields) -> bool:
    delta = all_fields(choice.get("delta"))
    return bool(choice.get("text")) or any(map(delta.get, _OUTPUT_FIELDS))
