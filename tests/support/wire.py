"""Chat completions as OpenAI-compatible servers really send them."""

from tests.support.model_server import raw

USAGE = {"prompt_tokens": 100, "completion_tokens": 20}
_WORDS = 20


def shaped(usage=USAGE, *, running=False, closings=1, finish="stop", model=None, **options):
    """A script. With `running`, each chunk has the totals so far. With no `finish`, it is cut."""

    def reply(body):
        head = {"id": "c1", "created": 1, "model": model or body["model"]}
        counts = usage and {"total_tokens": _total(usage), **usage}
        if not body.get("stream"):
            message = {"role": "assistant", "content": "word " * _WORDS}
            choice = {"index": 0, "message": message, "finish_reason": finish or "stop"}
            return raw(head | {"object": "chat.completion", "choices": [choice], "usage": counts})

        def chunk(delta, reason=None, counts=None):
            choices = (
                [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": reason}]
            )
            return head | {"object": "chat.completion.chunk", "choices": choices, "usage": counts}

        is_asked = (body.get("stream_options") or {}).get("include_usage")
        events = [
            chunk({"role": "assistant", "content": "word "}, None, _so_far(usage, at, running))
            for at in range(_WORDS)
        ]
        if finish is None:
            return raw(events, cut_after=_WORDS, **options)
        events.append(chunk({}, finish, counts if running else None))
        if closings == 2:
            events.append(chunk({"content": ""}, finish, counts))
        elif is_asked and counts:
            events.append(chunk(None, None, counts))
        return raw([*events, "[DONE]"], **options)

    return reply


def _total(usage):
    return usage["prompt_tokens"] + usage["completion_tokens"]


def _so_far(usage, at, running):
    if not (running and usage):
        return None
    counts = {"prompt_tokens": usage["prompt_tokens"], "completion_tokens": at + 1}
    return counts | {"total_tokens": _total(counts)}
