"""A scripted reply in each provider's wire format, whole and as stream events."""

import base64
import itertools
import json
import struct

CREATED = 1_780_000_000
EMBEDDING = (0.25, -0.5, 1.0)

_numbers = itertools.count(1)


def _new_id(prefix):
    return f"{prefix}{next(_numbers)}"


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _openai_usage(tokens, input_name, output_name):
    return tokens and {
        f"{input_name}_tokens": tokens.input,
        f"{output_name}_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        f"{input_name}_tokens_details": {
            "cached_tokens": tokens.cache_read,
            "cache_write_tokens": tokens.cache_write,
        },
        f"{output_name}_tokens_details": {"reasoning_tokens": tokens.reasoning},
    }


def chat(reply, body):
    message = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
    if reply.calls:
        message["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for name, arguments, call_id in reply.calls
        ]
    finish = "tool_calls" if reply.calls else "stop"
    return {
        "id": _new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": CREATED,
        "model": reply.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": _openai_usage(reply.usage, "prompt", "completion"),
    }


def chat_events(reply, body):
    whole = chat(reply, body) | {"object": "chat.completion.chunk"}
    [choice], usage = whole.pop("choices"), whole.pop("usage")
    wants_usage = (body.get("stream_options") or {}).get("include_usage")
    if wants_usage:
        whole["usage"] = None

    def chunk(delta, finish=None):
        return whole | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant", "content": "" if choice["message"]["content"] else None})
    for text in reply.chunks:
        yield chunk({"content": text})
    for index, (name, arguments, call_id) in enumerate(reply.calls):
        opening = {"id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
        yield chunk({"tool_calls": [{"index": index, **opening}]})
        for part in _halves(arguments):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": part}}]})
    yield chunk({}, choice["finish_reason"])
    if wants_usage and usage:
        yield whole | {"choices": [], "usage": usage}
    yield "[DONE]"


def response(reply, body):
    output = [
        {"type": "function_call", "id": _new_id("fc_"), "status": "completed"}
        | {"call_id": call_id, "name": name, "arguments": arguments}
        for name, arguments, call_id in reply.calls
    ]
    if reply.text or not reply.calls:
        part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
        item = {"type": "message", "id": _new_id("msg_"), "status": "completed"}
        output.insert(0, item | {"role": "assistant", "content": [part]})
    return {
        "id": _new_id("resp_"),
        "object": "response",
        "created_at": CREATED,
        "status": "completed",
        "model": reply.model,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _openai_usage(reply.usage, "input", "output"),
    }


def response_events(reply, body):
    for number, (kind, fields) in enumerate(_response_steps(reply, response(reply, body))):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _response_steps(reply, whole):
    started = {"response": whole | {"status": "in_progress", "output": [], "usage": None}}
    yield "created", started
    yield "in_progress", started
    for index, item in enumerate(whole["output"]):
        is_text = item["type"] == "message"
        empty = {"status": "in_progress"} | ({"content": []} if is_text else {"arguments": ""})
        place = {"item_id": item["id"], "output_index": index}
        yield "output_item.added", {"output_index": index, "item": item | empty}
        yield from _text_steps(reply, item, place) if is_text else _argument_steps(item, place)
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": whole}


def _text_steps(reply, item, place):
    [part] = item["content"]
    place = place | {"content_index": 0}
    yield "content_part.added", place | {"part": part | {"text": ""}}
    for text in reply.chunks:
        yield "output_text.delta", place | {"delta": text, "logprobs": []}
    yield "output_text.done", place | {"text": reply.text, "logprobs": []}
    yield "content_part.done", place | {"part": part}


def _argument_steps(item, place):
    for part in _halves(item["arguments"]):
        yield "function_call_arguments.delta", place | {"delta": part}
    yield "function_call_arguments.done", place | {"arguments": item["arguments"]}


def embeddings(reply, body):
    inputs = body["input"]
    is_batch = isinstance(inputs, list) and not isinstance(inputs[0], int)
    vector = EMBEDDING
    if body.get("encoding_format") == "base64":
        vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
    tokens = reply.usage
    return {
        "object": "list",
        "model": reply.model,
        "data": [
            {"object": "embedding", "index": index, "embedding": vector}
            for index in range(len(inputs) if is_batch else 1)
        ],
        "usage": tokens and {"prompt_tokens": tokens.input, "total_tokens": tokens.input},
    }


def _anthropic_usage(tokens):
    return tokens and {
        "input_tokens": tokens.input - tokens.cache_read - tokens.cache_write,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
        "output_tokens": tokens.output,
        "output_tokens_details": {"thinking_tokens": tokens.reasoning},
    }


def _tool_input(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def message(reply, body):
    content = [
        {"type": "tool_use", "id": call_id, "name": name, "input": _tool_input(arguments)}
        for name, arguments, call_id in reply.calls
    ]
    if reply.text or not reply.calls:
        content.insert(0, {"type": "text", "text": reply.text})
    return {
        "id": _new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": content,
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": _anthropic_usage(reply.usage),
    }


def message_events(reply, body):
    whole = message(reply, body)
    usage = whole["usage"]
    so_far = usage and usage | {"output_tokens": 1, "output_tokens_details": None}
    started = whole | {"content": [], "stop_reason": None, "usage": so_far}
    yield {"type": "message_start", "message": started}
    yield {"type": "ping"}
    arguments = (arguments for _, arguments, _ in reply.calls)
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty = {"text": ""}
            deltas = [{"type": "text_delta", "text": text} for text in reply.chunks]
        else:
            empty = {"input": {}}
            parts = _halves(next(arguments))
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


# By the ending of the request's path, which also covers Azure's deployment paths.
FORMATS = {
    "/chat/completions": (chat, chat_events),
    "/responses": (response, response_events),
    "/embeddings": (embeddings, None),
    "/messages": (message, message_events),
}
