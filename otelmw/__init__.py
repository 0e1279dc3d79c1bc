"""Middleware for LLM agents: OpenTelemetry traces, Prometheus metrics, cost and policy."""

from otelmw.adapters.base.coverage import UnguardedError
from otelmw.adapters.base.hosts import UnsupportedError
from otelmw.core.context import AgentContext, Context, ModelContext, ToolContext
from otelmw.core.middleware import (
    AgentMiddleware,
    CallNext,
    Middleware,
    ModelMiddleware,
    ToolMiddleware,
    agent_middleware,
    model_middleware,
    tool_middleware,
)
from otelmw.core.patterns import PatternError, PolicyWarning
from otelmw.core.request import Identity, bind, request_context
from otelmw.core.scope import current, unguarded
from otelmw.core.signals import (
    Abort,
    Denied,
    Failed,
    Invalid,
    Pause,
    Refusal,
    Rejected,
    Respond,
    TimedOut,
)
from otelmw.core.usage import Usage
from otelmw.cost.prices import Price
from otelmw.pipeline import Pipeline, instrument, uninstrument
from otelmw.telemetry.propagation import outgoing_headers
from otelmw.telemetry.setup import flush, setup, shutdown
from otelmw.telemetry.twins import without_twins
from otelmw.tools.executor import Executor
from otelmw.tools.hooks import ToolHooks
from otelmw.tools.result import ToolResult

__all__ = [
    "Abort",
    "AgentContext",
    "AgentMiddleware",
    "CallNext",
    "Context",
    "Denied",
    "Executor",
    "Failed",
    "Identity",
    "Invalid",
    "Middleware",
    "ModelContext",
    "ModelMiddleware",
    "PatternError",
    "Pause",
    "Pipeline",
    "PolicyWarning",
    "Price",
    "Refusal",
    "Rejected",
    "Respond",
    "TimedOut",
    "ToolContext",
    "ToolHooks",
    "ToolMiddleware",
    "ToolResult",
    "UnguardedError",
    "UnsupportedError",
    "Usage",
    "agent_middleware",
    "bind",
    "current",
    "flush",
    "instrument",
    "model_middleware",
    "outgoing_headers",
    "request_context",
    "setup",
    "shutdown",
    "tool_middleware",
    "unguarded",
    "uninstrument",
    "without_twins",
]
