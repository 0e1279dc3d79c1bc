"""What a host supplies to join the suite: a `Driver` subclass in a file under `drivers/`.

A driver only translates. It builds agents as the host's users do, and knows nothing of policies.
"""

import importlib
import os
import pkgutil
from dataclasses import dataclass, field

import httpx2
import openai

import otelmw
from tests.conformance import drivers

MODEL = "gpt-4o"
#: The method that runs each mode.
MODES = {"async": "run", "stream": "stream", "sync": "run_sync", "sync_stream": "stream_sync"}


@dataclass
class Spec:
    """An agent in no host's terms. Let it take at least 50 turns in one run."""

    name: str = "finance"
    #: Plain or async functions with annotations and a docstring.
    tools: list = field(default_factory=list)
    instructions: str = "You keep the books."
    max_tokens: int = 256
    #: Names of tools that wait for a person's approval.
    needs_approval: tuple = ()
    #: Specs of agents that are called as tools.
    sub_agents: list = field(default_factory=list)
    #: Specs of agents that can take over the conversation.
    handoffs: list = field(default_factory=list)
    #: Add a tool that the provider runs, such as web search. Such an agent is never run.
    hosted_tool: bool = False


@dataclass
class Turn:
    """One message to an agent, or with `approve` set, the answer to the approval it waits for."""

    prompt: str | None
    #: The driver's own notes on this conversation: a session, a thread ID, pending approvals.
    memory: dict
    approve: bool | None = None


@dataclass
class Endpoint:
    """The scripted model. Use these clients: they keep their own retries, and may be wrapped."""

    url: str
    model: str = MODEL
    wrap: object = None

    def async_client(self):
        return self._client(openai.AsyncOpenAI, httpx2.AsyncClient)

    def sync_client(self):
        return self._client(openai.OpenAI, httpx2.Client)

    def _client(self, kind, http):
        # No kept connections, since sync callers bring a new event loop for each run.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        transport = http(verify=False, trust_env=False, limits=limits, timeout=60)
        client = kind(base_url=self.url, api_key="test", http_client=transport)
        return client if self.wrap is None else self.wrap(client)


@dataclass(frozen=True)
class Gap:
    """A check that is known to fail. The suite fails if it passes, so a closed gap is noticed."""

    check: str  # the test's name, less `test_`
    cause: str  # one sentence for the support table
    modes: tuple = ()  # by default, all
    cases: tuple = ()  # of a check that has cases; by default, all


class Driver:
    key: str  # for test IDs and `-k`
    title: str  # for the support table
    distributions: tuple  # whose versions the table shows
    #: Some of `MODES`. Checks that need only one mode use the first.
    modes = ("async",)
    #: What the host does not have at all: "approvals", "handoffs", "sub_agents", "hosted_tools",
    #: "twin_spans", or "local_tools", whose bodies run in the wrapped process.
    lacks = ()
    gaps = ()
    tools_only = False

    def build(self, spec, endpoint):
        """An unwrapped agent that calls the model through Chat Completions."""
        raise NotImplementedError

    def wrap(self, pipeline, agent, **options):
        return pipeline.wrap(agent, **options)

    def explain(self, pipeline, agent):
        return pipeline.explain(agent)

    def identity(self, **fields):
        """A context manager inside which runs are made as this caller."""
        return otelmw.request_context(**fields)

    def sub_agent_call(self, name, task):
        """(tool name, arguments) with which a model calls a sub-agent."""
        raise NotImplementedError

    def handoff_call(self, name):
        """(tool name, arguments) with which a model hands over."""
        raise NotImplementedError

    # One method for each of `modes`. Errors must reach the caller as the host raises them.

    async def run(self, agent, turn):
        """The final answer's text; anything if the run paused."""
        raise NotImplementedError

    def stream(self, agent, turn):
        """An async generator of the model's text. Closing it leaves the host's stream properly."""
        raise NotImplementedError

    def run_sync(self, agent, turn):
        """As `run`. It is called on a thread that has no event loop."""
        raise NotImplementedError

    def stream_sync(self, agent, turn):
        """As `stream`, a plain generator."""
        raise NotImplementedError


@dataclass
class Served:
    target: object
    client: openai.AsyncOpenAI


class ToolsDriver(Driver):
    """For a host that has only tools. It takes the tool-layer checks, under a plain agent loop."""

    tools_only = True

    def serve(self, functions):
        """The unwrapped server or client that has these tools."""
        raise NotImplementedError

    async def call_all(self, target, calls):
        """Make these (name, JSON text) calls side by side. Returns each result or error as text."""
        raise NotImplementedError

    def build(self, spec, endpoint):
        return Served(self.serve(spec.tools), endpoint.async_client())

    def wrap(self, pipeline, agent, **options):
        return Served(pipeline.wrap(agent.target, **options), agent.client)

    def explain(self, pipeline, agent):
        return pipeline.explain(agent.target)

    async def run(self, agent, turn):
        messages = turn.memory.setdefault("messages", [])
        messages.append({"role": "user", "content": turn.prompt})
        while True:
            reply = await agent.client.chat.completions.create(model=MODEL, messages=messages)
            message = reply.choices[0].message
            messages.append(message.model_dump(exclude_none=True))
            if not message.tool_calls:
                return message.content
            asked = [(each.function.name, each.function.arguments) for each in message.tool_calls]
            texts = await self.call_all(agent.target, asked)
            for each, text in zip(message.tool_calls, texts, strict=True):
                messages.append({"role": "tool", "tool_call_id": each.id, "content": text})


def discover():
    """Every driver, or those in the files that `OTELMW_HOSTS` names, separated by commas."""
    files = [module.name for module in pkgutil.iter_modules(drivers.__path__)]
    chosen = os.environ.get("OTELMW_HOSTS")
    found = []
    for name in chosen.split(",") if chosen else files:
        module = importlib.import_module(f"{drivers.__name__}.{name}")
        kinds = (kind for kind in vars(module).values() if isinstance(kind, type))
        found += [
            kind()
            for kind in kinds
            if issubclass(kind, Driver) and kind.__module__ == module.__name__
            if "key" in vars(kind)
        ]
    return found
