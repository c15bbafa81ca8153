"""The conformance suite's fixture server, on stdio."""

from mcp_everything_server.server import mcp

mcp.run("stdio")
