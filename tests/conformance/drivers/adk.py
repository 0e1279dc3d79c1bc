import uuid
from contextlib import aclosing, closing

from google.adk.agents import LlmAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import AgentTool, FunctionTool, google_search
from google.genai import types

from tests.conformance.driver import Driver, Gap

STREAMED = RunConfig(streaming_mode=StreamingMode.SSE)


class Adk(Driver):
    key = "adk"
    title = "Google ADK"
    distributions = ("google-adk",)
    modes = ("async", "stream", "sync", "sync_stream")
    gaps = (
        Gap(
            "bad_arguments",
            "ADK passes an argument of the wrong type to the function; `Validate()` refuses it.",
            cases=("wrong_type",),
        ),
    )

    def build(self, spec, endpoint):
        return Runner(
            app_name="books",
            agent=self._agent(spec, endpoint),
            session_service=InMemorySessionService(),
            auto_create_session=True,
        )

    def _agent(self, spec, endpoint):
        tools = [
            FunctionTool(each, require_confirmation=True)
            if each.__name__ in spec.needs_approval
            else each
            for each in spec.tools
        ]
        tools += [AgentTool(self._agent(each, endpoint)) for each in spec.sub_agents]
        return LlmAgent(
            name=spec.name,
            model=OpenAILlm(model=endpoint.model, client=endpoint.async_client()),
            instruction=spec.instructions,
            tools=tools + [google_search] * spec.hosted_tool,
            sub_agents=[self._agent(each, endpoint) for each in spec.handoffs],
            generate_content_config=types.GenerateContentConfig(max_output_tokens=spec.max_tokens),
        )

    def sub_agent_call(self, name, task):
        return name, {"request": task}

    def handoff_call(self, name):
        return "transfer_to_agent", {"agent_name": name}

    async def run(self, agent, turn):
        return _answer([event async for event in agent.run_async(**_asking(turn))], turn)

    def run_sync(self, agent, turn):
        return _answer(list(agent.run(**_asking(turn))), turn)

    async def stream(self, agent, turn):
        reader = _Reader(turn)
        async with aclosing(agent.run_async(**_asking(turn), run_config=STREAMED)) as events:
            async for event in events:
                yield reader.new_text(event)

    def stream_sync(self, agent, turn):
        with closing(agent.run(**_asking(turn), run_config=STREAMED)) as events:
            yield from map(_Reader(turn).new_text, events)


class _Reader:
    """A complete event repeats the partial ones before it."""

    def __init__(self, turn):
        self._turn, self._in_pieces = turn, False

    def new_text(self, event):
        repeats, self._in_pieces = self._in_pieces and not event.partial, event.partial
        text = _answer([event], self._turn)
        return "" if repeats else text


def _asking(turn):
    if turn.approve is None:
        parts = [types.Part(text=turn.prompt)]
    else:
        answer = {"name": "adk_request_confirmation", "response": {"confirmed": turn.approve}}
        waiting = turn.memory.pop("waiting")
        parts = [types.Part(function_response={"id": each, **answer}) for each in waiting]
    session = turn.memory.setdefault("session", uuid.uuid4().hex)
    message = types.Content(role="user", parts=parts)
    return {"user_id": "user", "session_id": session, "new_message": message}


def _answer(events, turn):
    for event in events:
        turn.memory.setdefault("waiting", []).extend(event.long_running_tool_ids or ())
    parts = events[-1].content.parts if events[-1].content else ()
    return "".join(part.text or "" for part in parts)
