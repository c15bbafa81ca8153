"""A server on the Python SDK. With no argument it speaks both eras on stdio.

Given a port, it speaks the legacy era alone at /legacy, the modern era alone at /modern, and HTTP+SSE at /http-sse.
"""

import json
import os
import sys
import warnings
from typing import Any, get_args

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.sse import SseServerTransport
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPDeprecationWarning
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.subscriptions import PromptsListChanged, ResourcesListChanged, ResourceUpdated, ToolsListChanged
from starlette.responses import Response

warnings.simplefilter("ignore", MCPDeprecationWarning)

MODERN = "2026-07-28"
NAMES = ["ant", "bee", "cat", "dog", "eel"]
FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
QUESTIONS = {
    "elicitation": (types.ElicitRequest(params={"message": "Who?", "requestedSchema": FORM}), types.ElicitResult),
    "sampling": (
        types.CreateMessageRequest(
            params={"messages": [{"role": "user", "content": {"type": "text", "text": "Why?"}}], "maxTokens": 9}
        ),
        types.CreateMessageResult,
    ),
    "roots": (types.ListRootsRequest(), types.ListRootsResult),
}

bus = InMemorySubscriptionBus()
subscribers: dict[str, Any] = {}


async def era(ctx):
    return ctx.protocol_version


async def count(ctx):
    for step in range(1, 21):
        await ctx.session.report_progress(step, 20, f"step {step}")


async def log(ctx):
    for level in get_args(types.LoggingLevel):
        await ctx.session.send_log_message(level, f"at {level}", related_request_id=ctx.request_id)


async def ask(ctx, kind, times=1):
    """Puts a question in the way of the request's era, and gives the answers."""
    question, answer_type = QUESTIONS[kind]
    if ctx.protocol_version != MODERN:
        related = ServerMessageMetadata(related_request_id=ctx.request_id)
        answers = [await ctx.session.send_request(question, answer_type, metadata=related) for _ in range(times)]
        return [answer.model_dump(mode="json", by_alias=True, exclude_none=True) for answer in answers]
    answers = json.loads(ctx.params.get("requestState") or "[]") + list(ctx.params.get("inputResponses", {}).values())
    if len(answers) == times:
        return answers
    return types.InputRequiredResult(input_requests={"next": question}, request_state=json.dumps(answers))


async def change_lists(ctx):
    if ctx.protocol_version == MODERN:
        for event in (ToolsListChanged, PromptsListChanged, ResourcesListChanged):
            await bus.publish(event())
    else:
        await ctx.session.send_tool_list_changed()
        await ctx.session.send_prompt_list_changed()
        await ctx.session.send_resource_list_changed()


async def touch(ctx, uri):
    """Tells whoever subscribed to `uri`. True if a legacy session has."""
    await bus.publish(ResourceUpdated(uri))
    if uri in subscribers:
        await subscribers[uri].send_resource_updated(uri)
    return uri in subscribers


async def locate(ctx, region):
    return ctx.request.headers.get("mcp-param-region")


async def edition(ctx):
    return os.environ.get("EDITION")


async def crash(ctx):
    os._exit(1)


TOOLS = {tool.__name__: tool for tool in (era, count, log, ask, change_lists, touch, locate, edition, crash)}


def page(params, items):
    start = int(params.cursor) if params and params.cursor else 0
    return items[start : start + 2], str(start + 2) if start + 2 < len(items) else None


async def list_tools(ctx, params):
    def describe(name):
        properties = {"region": {"type": "string", "x-mcp-header": "Region"}} if name == "locate" else {}
        schema = {"type": "object", "properties": properties}
        return types.Tool(name=name, input_schema=schema, annotations={"readOnlyHint": True})

    tools, cursor = page(params, [describe(name) for name in TOOLS])
    return types.ListToolsResult(tools=tools, next_cursor=cursor)


async def call_tool(ctx, params):
    value = await TOOLS[params.name](ctx, **params.arguments or {})
    if isinstance(value, types.InputRequiredResult):
        return value
    return types.CallToolResult(content=[types.TextContent(text=json.dumps(value))])


async def list_resources(ctx, params):
    resources, cursor = page(params, [types.Resource(name=name, uri=f"notes://{name}") for name in NAMES])
    return types.ListResourcesResult(resources=resources, next_cursor=cursor)


async def list_templates(ctx, params):
    template = types.ResourceTemplate(name="note", uri_template="notes://{name}")
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(ctx, params):
    if params.uri == "notes://missing":
        raise MCPError(-32602 if ctx.protocol_version == MODERN else -32002, "Resource not found")
    return types.ReadResourceResult(contents=[types.TextResourceContents(uri=params.uri, text=f"in {params.uri}")])


async def list_prompts(ctx, params):
    prompts, cursor = page(params, [types.Prompt(name=name) for name in NAMES])
    return types.ListPromptsResult(prompts=prompts, next_cursor=cursor)


async def get_prompt(ctx, params):
    value = await ask(ctx, "elicitation") if params.name == "eel" else [params.name, params.arguments]
    if isinstance(value, types.InputRequiredResult):
        return value
    return types.GetPromptResult(messages=[{"role": "user", "content": {"type": "text", "text": json.dumps(value)}}])


async def complete(ctx, params):
    return types.CompleteResult(completion={"values": [name for name in NAMES if params.argument.value in name]})


async def subscribe(ctx, params):
    subscribers[params.uri] = ctx.session
    return types.EmptyResult()


async def unsubscribe(ctx, params):
    subscribers.pop(params.uri, None)
    return types.EmptyResult()


async def set_level(ctx, params):
    return types.EmptyResult()


server = Server(
    "notes",
    version="1",
    instructions="Notes on animals.",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_resources=list_resources,
    on_list_resource_templates=list_templates,
    on_read_resource=read_resource,
    on_subscribe_resource=subscribe,
    on_unsubscribe_resource=unsubscribe,
    on_subscriptions_listen=ListenHandler(bus),
    on_list_prompts=list_prompts,
    on_get_prompt=get_prompt,
    on_completion=complete,
    on_set_logging_level=set_level,
)


async def run_on(transport):
    async with transport as streams:
        await server.run(*streams, server.create_initialization_options())


def application():
    streamable, sse = server.streamable_http_app(), SseServerTransport("/messages")

    async def route(scope, receive, send):
        if scope["type"] == "lifespan":
            return await streamable(scope, receive, send)
        is_modern = (b"mcp-protocol-version", MODERN.encode()) in scope["headers"]
        match scope["method"], scope["path"], is_modern:
            case (_, "/modern", True) | (_, "/legacy", False):
                await streamable({**scope, "path": "/mcp"}, receive, send)
            case "GET", "/http-sse", _:
                await run_on(sse.connect_sse(scope, receive, send))
            case "POST", "/messages", _:
                await sse.handle_post_message(scope, receive, send)
            case _:
                await Response(status_code=405 if scope["path"] == "/http-sse" else 400)(scope, receive, send)

    return route


if len(sys.argv) > 1:
    uvicorn.run(application(), port=int(sys.argv[1]), log_level="warning")
else:
    anyio.run(run_on, stdio_server())
