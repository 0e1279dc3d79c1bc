"""The MCP SDK's server and client, each over HTTP and over stdio."""

import asyncio
import functools
import json
from contextlib import AsyncExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from mcp.server.mcpserver.exceptions import ToolError

from tests.conformance.driver import Gap, ToolsDriver
from tests.support import mcp_wire as wire

_claims = ContextVar("claims", default=None)
_MALFORMED = Gap(
    "bad_arguments",
    "MCP carries arguments as an object, so malformed JSON never becomes a call.",
    cases=("malformed",),
)
# Each is cancelled with its test's loop. Collected earlier, it could break pytest's own parsing.
_holders = set()


@dataclass
class Link:
    """A server and a client of it. They connect at the first call, and part with the test."""

    server: object
    client: object = None
    #: What wraps the client, which cannot be made before its server has an address.
    wrappers: list = field(default_factory=list)
    holder: object = None


class Mcp(ToolsDriver):
    #: Of the side that is wrapped. The other side is the SDK's.
    library = "mcp"
    distributions = ("mcp",)
    over_http = True

    async def call_all(self, link, calls):
        if link.client is None:
            connected = asyncio.get_running_loop().create_future()
            link.holder = asyncio.create_task(self._hold(link, connected))
            _holders.add(link.holder)
            link.holder.add_done_callback(_holders.discard)
            await asyncio.wait([connected, link.holder], return_when=asyncio.FIRST_COMPLETED)
            link.client = (connected if connected.done() else link.holder).result()
        return await asyncio.gather(*(self._call(link.client, *each) for each in calls))

    async def _hold(self, link, connected):
        async with AsyncExitStack() as stack:
            where = link.server
            if self.over_http:
                where = await stack.enter_async_context(wire.http_url(where))
            library = self.library if link.wrappers else "mcp"
            client = wire.new_client(library, where, wire.token_for(**_claims.get() or {}))
            for wrap in link.wrappers:
                wrap(client)
            connected.set_result(await stack.enter_async_context(client))
            await asyncio.Future()

    async def _call(self, client, name, arguments):
        return wire.text_of(await wire.call(client, name, json.loads(arguments)))


class Server(Mcp):
    lacks = ("twin_spans",)
    gaps = (_MALFORMED,)

    def serve(self, functions):
        return Link(wire.new_server(self.library, *functions, auth=self.over_http))

    def wrap(self, pipeline, agent, **options):
        if self.over_http:
            options["identity"] = lambda token: token.claims
        pipeline.wrap(agent.target.server, **options)
        return agent

    def explain(self, pipeline, agent):
        return pipeline.explain(agent.target.server)

    @contextmanager
    def identity(self, **fields):
        """Over HTTP, a token. Over stdio there is none: the server runs as whoever starts it."""
        token = (_claims if self.over_http else wire.started_as).set(fields)
        try:
            yield
        finally:
            token.var.reset(token)


class Client(Mcp):
    lacks = ("local_tools",)
    gaps = (
        _MALFORMED,
        Gap(
            "bad_arguments",
            "A server reports bad arguments as it does any error, so the call is `failed`."
            " `Validate()` makes it `invalid`.",
            cases=("missing", "wrong_type"),
        ),
        Gap("explain", "A client learns its tools only once it is connected."),
    )

    def serve(self, functions):
        return Link(wire.new_server("mcp", *map(_remote, functions)))

    def wrap(self, pipeline, agent, **options):
        agent.target.wrappers.append(functools.partial(pipeline.wrap, **options))
        return agent

    def explain(self, pipeline, agent):
        return pipeline.explain(wire.new_client(self.library, agent.target.server))


def _remote(function):
    """A decorated tool as another party would serve it: with no pipeline, and failing by error."""
    if not hasattr(function, "__otelmw__"):
        return function

    @functools.wraps(function.__wrapped__)
    def serve(**arguments):
        result = function.__wrapped__(**arguments)
        if (failed := function.__otelmw__.failed) and failed(result):
            raise ToolError(result)
        return result

    return serve


class ServerOverHttp(Server):
    key = "mcp_server_http"
    title = "MCP SDK server"


class ServerOverStdio(ServerOverHttp):
    key = "mcp_server_stdio"
    over_http = False


class ClientOverHttp(Client):
    key = "mcp_client_http"
    title = "MCP SDK client"


class ClientOverStdio(ClientOverHttp):
    key = "mcp_client_stdio"
    over_http = False
