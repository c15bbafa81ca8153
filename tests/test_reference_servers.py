"""MCP's reference servers from npm, which speak only the legacy era, with the Python SDK as client."""

import anyio
import pytest
from mcp import Client, StdioServerParameters, types

from support.gateway import eventually
from support.lifecycle import serving
from support.listener import Listener
from support.sdk import ON_STDIO, QUIET, SCRIPT, WAYS, Person, call, connect

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings(QUIET)]

EVERYTHING = {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-everything@2026.8.31"]}
FILESYSTEM = ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31"]


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("folders")
    for folder in "work/src", "work/docs", "private":
        (top / folder).mkdir(parents=True)
        (top / folder / "note").write_text(folder)
    (top / "work/link").symlink_to(top / "private")
    return top


@pytest.fixture(scope="module")
def gateway(top, tmp_path_factory):
    servers = {
        "everything": {**EVERYTHING, "sampling": "allow"},
        # The sandbox covers more than the argument, so only the rule on roots keeps `private` out.
        "files": {"command": "npx", "args": [*FILESYSTEM, str(top / "work")], "sandbox": {"read": [str(top)]}},
        "notes": {**ON_STDIO, "sandbox": {"read": [str(SCRIPT), str(top / "work")]}},
    }
    with serving(tmp_path_factory.mktemp("reference"), mcpServers=servers) as gateway:
        yield gateway


async def said(client, tool, arguments=None, **options):
    result = await client.call_tool(tool, arguments, **options)
    assert not result.is_error, result
    return "\n".join(block.text for block in result.content)


async def folders_become(client, *folders):
    with anyio.fail_after(30):
        while (await said(client, "list_allowed_directories")).splitlines()[1:] != list(map(str, folders)):
            await anyio.sleep(0.02)


async def can_read(client, folder):
    return not (await client.call_tool("read_text_file", {"path": str(folder / "note")})).is_error


@pytest.mark.parametrize("way", WAYS)
async def test_everything_serves_each_client(gateway, way):
    steps = []

    async def note(progress, total, message):
        steps.append(progress)

    async with connect(gateway, "everything", way, **Person().callbacks) as client:
        assert "get-sum" in [tool.name for tool in (await client.list_tools()).tools]
        assert "is 5" in await said(client, "get-sum", {"a": 2, "b": 3})
        weather = await client.call_tool("get-structured-content", {"location": "Chicago"})
        assert "humidity" in weather.structured_content
        await said(client, "trigger-long-running-operation", {"duration": 0.3, "steps": 3}, progress_callback=note)

        document = (await client.list_resources()).resources[0]
        assert (await client.read_resource(document.uri)).contents[0].text
        assert (await client.read_resource("demo://resource/dynamic/blob/1")).contents[0].blob
        assert "Oslo" in (await client.get_prompt("args-prompt", {"city": "Oslo"})).messages[0].content.text
        prompt = types.PromptReference(name="completable-prompt")
        completed = await client.complete(prompt, {"name": "department", "value": "Eng"})
        assert completed.completion.values == ["Engineering"]

        assert "Name: answer" in await said(client, "trigger-elicitation-request")
        assert "Because." in await said(client, "trigger-sampling-request", {"prompt": "Why?"})
    assert steps == [1, 2, 3]


@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_everything_reports_updates_to_a_resource(gateway, era):
    client, uri = getattr(gateway, era)("everything"), "demo://resource/dynamic/text/1"
    listener = Listener(client, uri)
    assert client.call("toggle-subscriber-updates").text
    assert eventually(lambda: listener.updated)[0] == uri


def test_everything_runs_a_task_that_asks_a_question(gateway):
    client = gateway.legacy("everything", capabilities={"elicitation": {"form": {}}})
    started = client.call("simulate-research-query", {"topic": "bees", "ambiguous": True}, task={"ttl": 60_000})
    task = {"taskId": started.result["task"]["taskId"]}
    assert [listed["taskId"] for listed in client.request("tasks/list").result["tasks"]] == [task["taskId"]]
    methods = []
    for message in client.request("tasks/result", task).messages():
        methods.append(message.get("method"))
        if message.get("method") == "elicitation/create":
            client.reply(message, {"action": "accept", "content": {"interpretation": "historical"}})
    assert "bees (historical)" in message["result"]["content"][0]["text"]
    assert message["result"]["_meta"]["io.modelcontextprotocol/related-task"] == task
    assert client.request("tasks/get", task).result["status"] == "completed"
    assert "notifications/tasks/status" in methods


async def test_run_directly_the_filesystem_server_lets_roots_widen_its_folders(top, gateway):
    direct = StdioServerParameters(command="npx", args=[*FILESYSTEM, str(top / "work")], env=gateway.env)
    async with Client(direct, mode="legacy", **Person(top / "private").callbacks) as client:
        await folders_become(client, top / "private")
        assert await can_read(client, top / "private")


@pytest.mark.parametrize("way", ["legacy", "http-sse"])
async def test_roots_narrow_the_filesystem_servers_folders_and_never_widen_them(top, gateway, way):
    person = Person(top / "work/src", top / "private", top / "work/link", top / "work/../private")
    async with connect(gateway, "files", way, **person.callbacks) as client:
        await folders_become(client, top / "work/src")
        assert await can_read(client, top / "work/src")
        assert not await can_read(client, top / "work/docs")
        assert not await can_read(client, top / "private")

        async with connect(gateway, "files", "modern") as neighbour:
            assert await can_read(neighbour, top / "work/docs")

        person.roots = [top]
        await client.send_roots_list_changed()
        await folders_become(client, top / "work")
        assert await can_read(client, top / "work/docs")
        assert not await can_read(client, top / "private")


@pytest.mark.parametrize("way", ["modern", "legacy"])
async def test_a_process_with_no_folder_in_its_arguments_gets_the_roots_within_its_sandbox(top, gateway, way):
    async with connect(gateway, "notes", way, **Person(top / "private", top).callbacks) as client:
        assert await call(client, "ask", kind="roots") == [{"roots": [{"uri": (top / "work").as_uri()}]}]
