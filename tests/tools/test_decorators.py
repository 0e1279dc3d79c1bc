import inspect

import pytest

import otelmw


def test_signatures_and_every_kind_of_parameter_survive(seen):
    found = []

    @otelmw.tool_middleware
    async def double(ctx, call_next):
        found.append(dict(ctx.arguments))
        ctx.arguments["a"] *= 2
        await call_next()

    def plain(a: int, /, b=2, *rest, c=3, **more) -> tuple:
        """Docs."""
        return a, b, rest, c, more

    tool = seen.pipeline(double).tool(plain)
    assert inspect.signature(tool) == inspect.signature(plain) and tool.__doc__ == "Docs."
    assert tool(1, 5, 6, 7, c=8, d=9) == (2, 5, (6, 7), 8, {"d": 9})
    assert tool(1) == (2, 2, (), 3, {})
    assert found == [{"a": 1, "b": 5, "rest": [6, 7], "c": 8, "d": 9}, {"a": 1}]
    with pytest.raises(TypeError, match="multiple values"):
        tool(1, 2, b=3)


def test_a_methods_receiver_is_not_an_argument(seen):
    @otelmw.tool_middleware
    async def passing(ctx, call_next):
        await call_next()

    pipeline = seen.pipeline(passing)

    class Service:
        @pipeline.tool
        def method(self, x):
            return self, otelmw.current().arguments

        @pipeline.tool
        def pages(self, x):
            yield self, otelmw.current().arguments

        @pipeline.tool
        @classmethod
        def shared(cls, x):
            return cls, otelmw.current().arguments

    service = Service()
    assert service.method(1) == next(service.pages(x=1)) == (service, {"x": 1})
    assert service.shared(1) == (Service, {"x": 1})


def test_middleware_edits_a_models_messages_and_options(seen):
    @otelmw.model_middleware
    async def edit(ctx, call_next):
        ctx.messages = [*ctx.messages, "added"]
        ctx.options["temperature"] = 0
        await call_next()

    @seen.pipeline(edit).model(provider="openai")
    def ask(model, messages, temperature=1):
        otelmw.current().usage = otelmw.Usage(1_000_000)
        return messages, temperature

    assert ask("gpt-4o", ["first"]) == (["first", "added"], 0)
    assert seen.span("chat gpt-4o").attributes["otelmw.cost.usd"] == 2.5


@pytest.mark.parametrize(
    "options",
    [
        {"registry": "default"},
        {"tracer_provider": object()},
        {"capture_content": "no"},
        {"tool_costs": {"a": -1}},
        {"tool_costs": {"a": float("nan")}},
        {"audit_arguments": [1]},
        {"max_names": 0},
    ],
)
def test_bad_configuration_names_its_cause(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        otelmw.Pipeline(**options)


def test_an_unsupported_object_gets_the_list_of_what_is(seen):
    with pytest.raises(otelmw.UnsupportedError, match=r"(?s)builtins.object.*openai>=.*langgraph"):
        seen.pipeline().wrap(object())
