"""Guards plain functions, coroutines, generators and async generators."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Awaitable, Callable
from typing import Any

from otelmw.core import maybe_async, onion
from otelmw.core.async_stream import AsyncStream
from otelmw.core.context import AgentContext, Context, ModelContext, ToolContext
from otelmw.core.plan import Plan
from otelmw.core.signals import Recovered
from otelmw.core.sync_stream import Stream
from otelmw.core.text import model_name
from otelmw.tools.parameters import Parameters
from otelmw.tools.result import ToolResult
from otelmw.tools.tool import Tool, checked_name, name_of

Function = Callable[..., Any]
_INPUT_NAMES = ("messages", "input", "prompt", "question")


class _Target:
    """A decorated function: how its arguments become a context, and the way back."""

    def __init__(self, plan: Plan, parameters: Parameters) -> None:
        self.plan = plan
        self.parameters = parameters
        self.definition: object = self

    def context(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def arguments(self, ctx: Any) -> dict[str, Any]:
        raise NotImplementedError


class ToolTarget(_Target):
    def __init__(self, plan: Plan, tool: Tool) -> None:
        super().__init__(plan, tool.parameters)
        self.tool = self.definition = tool

    def context(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolContext:
        arguments = self.parameters.as_dict(args, kwargs)
        ctx = self.tool.describe(ToolContext(self.plan, self.tool.name, arguments))
        ctx._engine.given = args, kwargs
        return ctx

    def arguments(self, ctx: ToolContext) -> dict[str, Any]:
        return ctx.arguments


class _Conversation(_Target):
    """One parameter is the context's `messages`, and the others are its `options`."""

    def __init__(self, plan: Plan, function: Function) -> None:
        super().__init__(plan, Parameters(function))
        named = [name for name in self.parameters.named if name != "model"]
        if self.parameters.rest and not self.parameters.takes_any:
            named.append(self.parameters.rest)
        self.input = next((name for name in _INPUT_NAMES if name in named), [*named, "messages"][0])

    def arguments(self, ctx: AgentContext | ModelContext) -> dict[str, Any]:
        if ctx.messages is None and self.input not in self.parameters.required:
            return ctx.options
        return {self.input: ctx.messages, **ctx.options}


class AgentTarget(_Conversation):
    def __init__(self, plan: Plan, function: Function, name: str | None) -> None:
        super().__init__(plan, function)
        self._inner = getattr(function, "__otelmw__", None)
        self.name = checked_name(name, getattr(self._inner, "name", None) or name_of(function))

    def context(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> AgentContext:
        arguments = self.parameters.as_dict(args, kwargs)
        ctx = AgentContext(self.plan, self.name, arguments.pop(self.input, None), arguments)
        ctx._engine.definition, ctx._engine.expects = self, self._inner
        ctx._engine.given = args, kwargs
        return ctx


class ModelTarget(_Conversation):
    def __init__(
        self, plan: Plan, function: Function, provider: str, model: str | None, operation: str
    ) -> None:
        super().__init__(plan, function)
        default = getattr(self.parameters.named.get("model"), "default", None)
        plan.pricing.warm_up()
        self._fixed = model is not None
        self._model = checked_name(model, default if isinstance(default, str) else "unknown")
        self._provider = checked_name(provider, "unknown")
        self._operation = checked_name(operation, "chat")
        # A budget must see a setting such as `max_tokens` even if the caller leaves it out.
        self._settings = {
            name: each.default
            for name, each in self.parameters.named.items()
            if type(each.default) in (int, float)
            and each.kind is not each.POSITIONAL_ONLY
            and name != self.input
        }

    def context(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ModelContext:
        arguments = self.parameters.as_dict(args, kwargs)
        model = self._model if self._fixed else model_name(arguments.get("model"), self._model)
        messages = arguments.pop(self.input, None)
        if self._settings:
            arguments = self._settings | arguments
        ctx = ModelContext(self.plan, model, self._provider, messages, arguments)
        ctx.operation = self._operation
        ctx._engine.given = args, kwargs
        return ctx


def guarded(target: _Target) -> Any:
    """The function, of the same kind and signature, with each call going through the pipeline."""
    parameters = target.parameters
    function = parameters.function

    context = target.context

    def operation(ctx: Any) -> Any:
        args, kwargs = ctx._engine.given
        if ctx._engine.chain.rewrites:
            parameters.check(args, kwargs)
            return parameters.call(target.arguments(ctx), args)
        return function(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        ctx = context(args, kwargs)
        try:
            return onion.call(ctx, operation)
        except Recovered as error:
            return _recovered(ctx, error)
        finally:
            # The result may be a stream that refers to `ctx`. If dropped, it must be collected.
            if ctx._engine.open_streams:
                ctx.result = None

    async def acall(*args: Any, **kwargs: Any) -> Any:
        ctx = context(args, kwargs)
        try:
            return await onion.acall(ctx, operation)
        except Recovered as error:
            return _recovered(ctx, error)
        finally:
            if ctx._engine.open_streams:
                ctx.result = None

    def is_kind(test: Callable[[object], bool]) -> bool:
        return test(function) or test(type(function).__call__)

    wrapper: Any
    if is_kind(inspect.isgeneratorfunction):
        wrapper = _GeneratorFunction(function, lambda *given: Stream(context(*given), operation))
    elif is_kind(inspect.isasyncgenfunction):
        wrapper = _GeneratorFunction(
            function, lambda *given: AsyncStream(context(*given), operation)
        )
    elif is_kind(inspect.iscoroutinefunction):
        wrapper = acall
    else:
        wrapper = _either(context, operation, acall) if maybe_async.wraps_async(function) else call
    functools.update_wrapper(wrapper, function)
    wrapper.__otelmw__ = target.definition
    return wrapper


def _either(context: Function, operation: Function, acall: Function) -> Function:
    """For a plain wrapper of an async function. Its first result shows which kind it is."""
    is_async = False

    async def finish(ctx: Context, rest: Awaitable[Any]) -> Any:
        try:
            return await rest
        except Recovered as error:
            return _recovered(ctx, error)
        finally:
            if ctx._engine.open_streams:
                ctx.result = None

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_async
        if is_async:
            return acall(*args, **kwargs)
        ctx = context(args, kwargs)
        try:
            result = maybe_async.call(ctx, operation)
        except Recovered as error:
            return _recovered(ctx, error)
        is_async = ctx._engine.is_async
        return finish(ctx, result) if ctx._engine.is_async else result

    return call


def _recovered(ctx: Any, error: Recovered) -> str:
    if not isinstance(ctx, ToolContext):
        raise error
    return ToolResult.of(ctx).content


class _GeneratorFunction:
    """Captures identity when called, which a real generator function cannot.

    It shows the original's code, so `inspect` and frameworks still see a generator function.
    """

    __slots__ = ("__dict__", "__weakref__", "_function", "_open")

    def __init__(self, function: Function, open_stream: Function) -> None:
        self._function = function
        self._open = open_stream

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._open(args, kwargs)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """As a function is pickled: by name, unless cloudpickle may have to send its code."""
        name = vars(self).get("__qualname__", "<locals>")
        may_be_sent = any(module.endswith("cloudpickle") for module in list(sys.modules))
        if "<locals>" not in name and not (self.__module__ == "__main__" and may_be_sent):
            return name
        return _GeneratorFunction, (self._function, self._open), vars(self)

    def __deepcopy__(self, memo: object = None) -> _GeneratorFunction:
        return self

    __copy__ = __deepcopy__

    def __getattr__(self, name: str) -> Any:
        if name not in ("__code__", "__defaults__", "__kwdefaults__", "__globals__"):
            raise AttributeError(name)
        return getattr(self._function, name)
