from agent_framework import Agent, Message, Workflow, tool
from agent_framework.openai import OpenAIChatCompletionClient
from agent_framework.orchestrations import HandoffBuilder

from tests.conformance.driver import Driver


class AgentFramework(Driver):
    key = "agent_framework"
    title = "Agent Framework"
    distributions = ("agent-framework-core",)
    modes = ("async", "stream")

    def build(self, spec, endpoint):
        if not spec.handoffs:
            return self._agent(spec, endpoint)
        first, *others = (
            self._agent(each, endpoint, require_per_service_call_history_persistence=True)
            for each in (spec, *spec.handoffs)
        )
        builder = HandoffBuilder(
            participants=[first, *others],
            termination_condition=lambda messages: messages[-1].role == "assistant",
        )
        return builder.with_start_agent(first).build()

    def _agent(self, spec, endpoint, **options):
        tools = [
            tool(each, approval_mode="always_require")
            if each.__name__ in spec.needs_approval
            else each
            for each in spec.tools
        ]
        tools += [self._agent(each, endpoint).as_tool() for each in spec.sub_agents]
        tools += [{"type": "web_search"}] * spec.hosted_tool
        client = OpenAIChatCompletionClient(endpoint.model, async_client=endpoint.async_client())
        options |= {"name": spec.name, "default_options": {"max_tokens": spec.max_tokens}}
        return Agent(client, spec.instructions, tools=tools, **options)

    def sub_agent_call(self, name, task):
        return name, {"task": task}

    def handoff_call(self, name):
        return f"handoff_to_{name}", {}

    async def run(self, agent, turn):
        if isinstance(agent, Workflow):
            return (await agent.run(turn.prompt)).get_outputs()[-1].text
        response = await _start(agent, turn)
        turn.memory["waiting"] = response.user_input_requests
        return response.text

    async def stream(self, agent, turn):
        if isinstance(agent, Workflow):
            async for event in agent.run(turn.prompt, stream=True):
                if event.type == "output":
                    yield event.data.text
            return
        async with _start(agent, turn, stream=True) as stream:
            async for update in stream:
                yield update.text
            turn.memory["waiting"] = (await stream.get_final_response()).user_input_requests


def _start(agent, turn, **options):
    message = turn.prompt
    if turn.approve is not None:
        answers = [
            each.to_function_approval_response(turn.approve) for each in turn.memory["waiting"]
        ]
        message = Message("user", answers)
    session = turn.memory.setdefault("session", agent.create_session())
    return agent.run(message, session=session, **options)
