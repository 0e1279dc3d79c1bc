"""FastMCP's server and client, each over HTTP and over stdio."""

from tests.conformance.drivers import mcp


class FastMcp:
    library = "fastmcp"
    distributions = ("fastmcp",)


class ServerOverHttp(FastMcp, mcp.Server):
    key = "fastmcp_server_http"
    title = "FastMCP server"


class ServerOverStdio(ServerOverHttp):
    key = "fastmcp_server_stdio"
    over_http = False


class ClientOverHttp(FastMcp, mcp.Client):
    key = "fastmcp_client_http"
    title = "FastMCP client"


class ClientOverStdio(ClientOverHttp):
    key = "fastmcp_client_stdio"
    over_http = False
