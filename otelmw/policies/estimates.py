"""The most that a model call is likely to use, judged before it is made and with no tokenizer."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Mapping
from enum import Enum
from inspect import ismodule, isroutine
from typing import Any, NamedTuple

from otelmw.core.context import ModelContext
from otelmw.core.usage import Usage

# Sizes are in ASCII characters. Prose has about four to a token, and JSON about three.
_TOKEN = 3
_FRAME = 4 * _TOKEN
_DEFINITION = 200 * _TOKEN
_MEDIA = 2000 * _TOKEN
_MEDIA_BYTES_PER_TOKEN = 500
_MAX_DEPTH = 64
_MAX_COUNT = 2**30

_MAX_OUTPUT = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_CHOICES = ("n", "candidate_count")
# Other options count only if they are plain data: an object there may be a client or a session.
_INPUT_OPTIONS = re.compile(
    "system|instruction|prompt|message|content|input|history|tool|function|format|schema|config"
)
_MEDIA_FIELDS = frozenset({"base64", "data", "file_data", "file_url", "image_url", "uri", "url"})
_TELLING_FIELDS = _MEDIA_FIELDS | {"file_id", "file_uri", "media_type", "mime_type"}
# Input that the provider keeps or fetches, and documents, whose bytes say little of their tokens.
_KEPT = frozenset(
    {"cached_content", "container", "conversation", "conversation_id", "previous_response_id"}
)
_HIDES_INPUT = 0  # a key of `seen` that is no object's ID
_WRITES_NOTHING = ("embeddings", "speech")
_IS_MEDIA = re.compile(r"data:|https?://|[\w+/=-]{256}", re.ASCII).match


class Bounds(NamedTuple):
    """What a request's options say of its size."""

    model: str
    #: For all its choices together. None if it sets no maximum.
    output: int | None
    choices: int
    #: The provider adds input of its own: a history that it keeps, or what its tools find.
    hides_input: bool

    def is_within(self, other: Bounds) -> bool:
        """Whether a hold that was sized for `other` will do."""
        if self.model != other.model or self.hides_input > other.hides_input:
            return False
        return other.output is None or (self.output is not None and self.output <= other.output)


def bounds_of(ctx: ModelContext, model: str) -> Bounds:
    options, hides = ctx.options, ctx._engine.has_hosted_tools
    choices = 1 if options.keys().isdisjoint(_CHOICES) else _largest(options, _CHOICES) or 1
    if not _KEPT.isdisjoint(options):
        hides = hides or any(map(options.get, _KEPT))
    if ctx.operation in _WRITES_NOTHING:
        return Bounds(model, 0, choices, hides)
    return Bounds(model, _largest(options, _MAX_OUTPUT) * choices or None, choices, hides)


def estimate(ctx: ModelContext, bounds: Bounds, output_allowance: int) -> tuple[Usage, bool]:
    """The usage, and whether the input may be much more than the request shows."""
    seen: dict[int, int] = {}
    size, options = _size(ctx.messages, seen, _MAX_DEPTH), ctx.options
    for name, value in options.items():
        if isinstance(value, str | list | tuple | dict) or (
            value is not None and _INPUT_OPTIONS.search(name)
        ):
            size += _size(value, seen, _MAX_DEPTH)
    usage = Usage(
        _tokens(size),
        output_allowance * bounds.choices if bounds.output is None else bounds.output,
        service_tier="priority" if options.get("service_tier") == "priority" else None,
        speed="fast" if options.get("speed") == "fast" else None,
        inference_geo=options.get("inference_geo"),
    )
    return usage, bounds.hides_input or _HIDES_INPUT in seen


def _tokens(size: int) -> int:
    return size // _TOKEN + 1 if size < _MAX_COUNT * _TOKEN else _MAX_COUNT


def _largest(options: Mapping[str, Any], names: tuple[str, ...]) -> int:
    largest = 0
    for name in names:
        value = options.get(name)
        if value is not None and isinstance(value, int | float) and value > largest:
            largest = int(min(value, _MAX_COUNT))
    return largest


def _size(value: Any, seen: dict[int, int], depth: int) -> int:
    if isinstance(value, str):
        return len(value) if value.isascii() else _wide_size(value)
    if value is None or not depth:
        return 0
    if (size := seen.get(identity := id(value))) is None:
        seen[identity] = 0  # a cycle adds nothing
        if type(value) is dict:
            size = _fields_size(value, seen, depth - 1)
        elif isinstance(value, list | tuple):
            size = 0
            for item in value:
                size += _size(item, seen, depth - 1)
        else:
            size = _object_size(value, seen, depth - 1)
        seen[identity] = size
    return size


def _fields_size(fields: Mapping[Any, Any], seen: dict[int, int], depth: int) -> int:
    size = _FRAME
    for name, value in fields.items():
        if type(value) is not str:
            if not (inner := _size(value, seen, depth)):
                continue
        elif name in _TELLING_FIELDS or value == "item_reference":
            if str(name).startswith("file_") or value in ("application/pdf", "item_reference"):
                seen[_HIDES_INPUT] = 0
            is_media = name in _MEDIA_FIELDS and _IS_MEDIA(value)
            inner = _media_size(len(value) * 3 // 4) if is_media else _size(value, seen, depth)
        else:
            inner = len(value) if value.isascii() else _wide_size(value)
        size += inner + (len(name) if type(name) is str else _TOKEN)
    return size


def _object_size(value: Any, seen: dict[int, int], depth: int) -> int:
    if isinstance(value, int | float | Enum) or ismodule(value):
        return _TOKEN
    if isinstance(value, bytes | bytearray | memoryview):
        return _media_size(len(value))
    if isinstance(value, type) or isroutine(value):  # the host will send its schema
        return _DEFINITION
    if isinstance(value, Mapping):
        return _fields_size(value, seen, depth)
    if isinstance(value, deque):
        return sum(_size(item, seen, depth) for item in value)
    return _fields_size(_public_fields(value), seen, depth)


def _public_fields(value: object) -> dict[str, Any]:
    """Iterators have none, so they are never used up."""
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    fields = {name: getattr(value, name, None) for name in slots if name[0] != "_"}
    own = getattr(value, "__dict__", {})
    return fields | {name: field for name, field in own.items() if name[:1] != "_"}


def _wide_size(text: str) -> int:
    """Other scripts take about a token for each character, and emoji more."""
    return 2 * len(text.encode(errors="replace")) - len(text)


def _media_size(length: int) -> int:
    return _MEDIA + length // _MEDIA_BYTES_PER_TOKEN * _TOKEN
