"""Spans that cost a few fields, for as long as only otelmw touches them and exports them.

A light span is an SDK span whose own state is missing. The first use of that state, by any method
of the SDK's, has a tracer make it. So limits, validation, events and processors stay the SDK's.
"""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from time import time_ns
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import sampling
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags

from otelmw.telemetry.recorder import SCOPE
from otelmw.telemetry.spans import SPAN_KEY, Attributes, Template, end_in_sdk

_RANDOM = getattr(TraceFlags, "RANDOM_TRACE_ID", 0)
_SAMPLE = sampling.Decision.RECORD_AND_SAMPLE
# More than otelmw sets on any span.
_ATTRIBUTES_NEEDED = 64


class LightSpan(sdk.Span):
    """Its `__dict__` is empty until other code has used the SDK's state."""

    __slots__ = (
        *("above", "began", "encoded", "ended", "ids", "notes", "own", "source", "span_id"),
        *("template", "trace_flags", "trace_id"),
    )

    source: "LightSpans"
    template: Template
    #: Its attributes, besides the template's.
    own: Attributes
    #: The name, attributes and time of each of its events.
    notes: tuple[tuple[str, Attributes, int], ...]
    #: Its parent, or None for a root.
    above: trace.Span | None
    trace_id: int
    span_id: int
    trace_flags: int
    ids: SpanContext | None
    began: int
    ended: int
    #: Set by whoever sends it.
    encoded: bytes | None

    def get_span_context(self) -> SpanContext:
        if self.ids is None:
            self.ids = SpanContext(self.trace_id, self.span_id, False, TraceFlags(self.trace_flags))
        return self.ids

    def is_recording(self) -> bool:
        return not self.ended and (not self.__dict__ or super().is_recording())

    def note(self, name: str, attributes: Attributes) -> None:
        """`add_event`, for otelmw's own. Only the first is light, so that no limit is at stake."""
        if self.__dict__ or self.notes:
            self.add_event(name, attributes)
        else:
            self.notes = ((name, attributes, time_ns()),)

    def end_with(self, attributes: Attributes) -> None:
        source = self.source
        if self.__dict__ or source.chain._span_processors is not source.processors:
            end_in_sdk(self, attributes)
            return
        self.own.update(attributes)
        self.ended = time_ns()
        for send in source.destinations:
            send(self)

    def __getattr__(self, name: str) -> Any:
        if name not in _SDK_STATE:
            raise AttributeError(name)
        # No lock: threads that race make equal states, and none replaces what another has set.
        for key, value in vars(self.source.as_made_by_sdk(self)).items():
            self.__dict__.setdefault(key, value)
        return self.__dict__[name]


def _sdk_state() -> frozenset[str]:
    blank = object.__new__(LightSpan)
    sdk.Span.__init__(blank, "", trace.INVALID_SPAN_CONTEXT, resource=Resource.get_empty())
    return frozenset(vars(blank))


_SDK_STATE = _sdk_state()


class LightSpans:
    """Makes the spans of calls while `provider` is the global one and has no other processor.

    Its sampler must decide alike throughout a trace, since only the first span asks it.
    """

    def __init__(
        self, provider: sdk.TracerProvider, destinations: Sequence[Callable[[LightSpan], object]]
    ) -> None:
        self.destinations = destinations
        self.chain: Any = provider._active_span_processor
        self.processors = self.chain._span_processors
        self._provider, self._sampler = provider, provider.sampler

    @staticmethod
    def can_serve(provider: sdk.TracerProvider) -> bool:
        """False if limits could cut a span of ours, or the SDK no longer shows its processors."""
        limits, chain = sdk.SpanLimits(), getattr(provider, "_active_span_processor", None)
        counts = limits.max_span_attributes, limits.max_events, limits.max_event_attributes
        return (
            isinstance(getattr(chain, "_span_processors", None), tuple)
            and limits.max_span_attribute_length is limits.max_attribute_length is None
            and not any(most in range(_ATTRIBUTES_NEEDED) for most in counts)
        )

    @cached_property
    def tracer(self) -> Any:
        """Taken late, since an application may give the provider another sampler or other IDs."""
        return sdk.TracerProvider.get_tracer(self._provider, SCOPE)

    def start(self, template: Template, own: Attributes, context: Context) -> trace.Span | None:
        """None if the span is the SDK's to make."""
        if (
            self.chain._span_processors is not self.processors
            or trace._TRACER_PROVIDER is not self._provider
        ):
            return None
        above: Any = context.get(SPAN_KEY)
        new_ids = self.tracer.id_generator
        if type(above) is LightSpan and above.source is self:
            trace_id, flags = above.trace_id, above.trace_flags
        else:
            above = trace.get_current_span(context)
            parent, sampler = above.get_span_context(), self.tracer.sampler
            if sampler is not self._sampler or not isinstance(parent, SpanContext):
                return None
            if not parent.is_valid:
                above, trace_id = None, new_ids.generate_trace_id()
                flags = _RANDOM and _RANDOM * new_ids.is_trace_id_random()
            elif len(parent.trace_state):
                return None
            else:
                trace_id, flags = parent.trace_id, parent.trace_flags & _RANDOM
            if sampler.should_sample(context, trace_id, template.name).decision is not _SAMPLE:
                ids = SpanContext(trace_id, new_ids.generate_span_id(), False, TraceFlags(flags))
                return NonRecordingSpan(ids)
            flags |= TraceFlags.SAMPLED
        span = object.__new__(LightSpan)
        span.source, span.template, span.own = self, template, own
        span.above, span.trace_id, span.trace_flags = above, trace_id, flags
        span.span_id = new_ids.generate_span_id()
        span.ids = span.encoded = None
        span.began, span.ended, span.notes = time_ns(), 0, ()
        return span

    def as_made_by_sdk(self, span: LightSpan) -> trace.Span:
        """Processors hear of its end, if that is still to come, and not of its start."""
        tracer = copy.copy(self.tracer)
        tracer.sampler, tracer.id_generator = sampling.ALWAYS_ON, _SameIds(span)
        tracer.span_processor = type(self.chain)()
        context = trace.set_span_in_context(span.above or trace.INVALID_SPAN, Context())
        template, ended = span.template, span.ended
        made: trace.Span = tracer.start_span(
            template.name, context, template.kind, template.attributes | span.own, (), span.began
        )
        for event in span.notes:
            made.add_event(*event)
        if ended:
            end_in_sdk(made, span.own, ended)
        else:
            tracer.span_processor.add_span_processor(self.chain)
        return made


class _SameIds(IdGenerator):
    def __init__(self, span: LightSpan) -> None:
        self._span = span

    def generate_trace_id(self) -> int:
        return self._span.trace_id

    def generate_span_id(self) -> int:
        return self._span.span_id

    def is_trace_id_random(self) -> bool:
        return bool(self._span.trace_flags & _RANDOM)
