"""The Python SDK as client and as server, in every pairing of era and transport."""

import json
from contextlib import closing

import anyio
import pytest
from mcp import MCPError, types

from support.client import LEGACY, MODERN
from support.lifecycle import serving
from support.sdk import ON_STDIO, QUIET, WAYS, Person, SdkServer, call, connect

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings(QUIET)]

NAMES = ["ant", "bee", "cat", "dog", "eel"]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with closing(SdkServer()) as sdk:
        servers = {**sdk.entries(), **sdk.entries("-sampling", sampling="allow"), "stdio": ON_STDIO}
        with serving(tmp_path_factory.mktemp("eras"), mcpServers=servers) as gateway:
            yield gateway


@pytest.fixture(params=WAYS, ids=lambda way: f"{way} client")
def way(request):
    return request.param


@pytest.fixture(params=WAYS, ids=lambda way: f"{way} server")
def server(request):
    return request.param


async def pages(list_page, key):
    found, cursor = [], None
    while True:
        page = await list_page(cursor=cursor)
        found.append([item.name for item in getattr(page, key)])
        if not (cursor := page.next_cursor):
            return found


async def test_each_side_keeps_its_own_era(gateway, way, server):
    async with connect(gateway, server, way) as client:
        assert client.protocol_version == (MODERN if way == "modern" else LEGACY)
        assert (client.server_info.name, client.instructions) == ("notes", "Notes on animals.")
        assert await call(client, "era") == (MODERN if server == "modern" else LEGACY)


async def test_a_process_with_both_eras_is_reached_in_the_clients(gateway, way):
    person = Person()
    async with connect(gateway, "stdio", way, **person.callbacks) as client:
        assert await call(client, "era") == client.protocol_version
        assert await call(client, "ask", kind="elicitation") == [{"action": "accept", "content": {"name": "answer 1"}}]


async def test_every_page_of_each_list_arrives(gateway, way, server):
    async with connect(gateway, server, way) as client:
        in_pairs = [NAMES[:2], NAMES[2:4], NAMES[4:]]
        assert await pages(client.list_resources, "resources") == in_pairs
        assert await pages(client.list_prompts, "prompts") == in_pairs
        assert await pages(client.list_resource_templates, "resource_templates") == [["note"]]
        [tools] = await pages(client.list_tools, "tools")
        assert sorted(tools) == ["ask", "change_lists", "count", "crash", "edition", "era", "locate", "log", "touch"]


async def test_resources_and_prompts_are_read(gateway, way, server):
    async with connect(gateway, server, way) as client:
        assert (await client.read_resource("notes://bee")).contents[0].text == "in notes://bee"
        assert (await client.read_resource("notes://żuk")).contents[0].text == "in notes://żuk"
        prompt = await client.get_prompt("cat", {"mood": "calm"})
        assert json.loads(prompt.messages[0].content.text) == ["cat", {"mood": "calm"}]


async def test_a_missing_resource_has_its_legacy_code_only_within_that_era(gateway, way, server):
    async with connect(gateway, server, way) as client:
        with pytest.raises(MCPError) as raised:
            await client.read_resource("notes://missing")
    # The modern code covers any bad parameter, so it has no translation.
    assert raised.value.code == (-32602 if "modern" in (way, server) else -32002)


async def test_arguments_are_completed(gateway, way, server):
    async with connect(gateway, server, way) as client:
        for reference in types.PromptReference(name="cat"), types.ResourceTemplateReference(uri="notes://{name}"):
            completed = await client.complete(reference, {"name": "name", "value": "ee"})
            assert completed.completion.values == ["bee", "eel"]


async def test_concurrent_calls_each_get_their_own_progress_in_order(gateway, way, server):
    async def follow(client):
        steps, finished = [], anyio.Event()

        async def note(progress, total, message):
            steps.append((progress, total, message))
            if progress == total:
                finished.set()

        await client.call_tool("count", progress_callback=note)
        with anyio.fail_after(30):
            await finished.wait()
        assert steps == [(step, 20, f"step {step}") for step in range(1, 21)]

    async with connect(gateway, server, way) as client, anyio.create_task_group() as calls:
        for _ in range(3):
            calls.start_soon(follow, client)


async def test_logs_arrive_from_the_chosen_level_up(gateway, way, server):
    levels, finished = [], anyio.Event()

    async def note(params):
        levels.append(params.level)
        if params.level == "emergency":
            finished.set()

    async with connect(gateway, server, way, logging_callback=note, log_level="error") as client:
        if way != "modern":
            await client.set_logging_level("error")
        await call(client, "log")
        with anyio.fail_after(30):
            await finished.wait()
    assert levels == ["error", "critical", "alert", "emergency"]


def test_a_modern_client_that_names_no_level_gets_no_logs(gateway, server):
    assert [message.get("method") for message in gateway.modern(server).call("log").messages()] == [None]


async def test_a_call_can_ask_several_questions_in_turn(gateway, way, server):
    async with connect(gateway, server, way, **Person().callbacks) as client:
        answers = await call(client, "ask", kind="elicitation", times=3)
    assert [answer["content"]["name"] for answer in answers] == ["answer 1", "answer 2", "answer 3"]


async def test_a_prompt_can_ask_a_question(gateway, way, server):
    async with connect(gateway, server, way, **Person().callbacks) as client:
        prompt = await client.get_prompt("eel")
    assert json.loads(prompt.messages[0].content.text)[0]["content"] == {"name": "answer 1"}


async def test_a_question_that_the_client_cannot_answer_ends_the_call(gateway, way, server):
    async with connect(gateway, server, way) as client:
        with pytest.raises(MCPError, match="(?i)elicitation"):
            await call(client, "ask", kind="elicitation")


async def test_sampling_is_refused_until_the_server_is_allowed_it(gateway, way, server):
    person = Person()
    async with connect(gateway, server, way, **person.callbacks) as client:
        with pytest.raises(MCPError, match="sampling"):
            await call(client, "ask", kind="sampling")
    assert person.asked == []
    async with connect(gateway, f"{server}-sampling", way, **person.callbacks) as client:
        [answer] = await call(client, "ask", kind="sampling")
    assert answer["content"]["text"] == "Because."


@pytest.mark.parametrize(
    ("way", "server"), [(way, server) for way in WAYS for server in WAYS if way != "modern" or server == "modern"]
)
async def test_a_remote_server_is_given_the_clients_roots(gateway, way, server, tmp_path):
    async with connect(gateway, server, way, **Person(tmp_path).callbacks) as client:
        assert await call(client, "ask", kind="roots") == [{"roots": [{"uri": tmp_path.as_uri()}]}]


async def test_a_legacy_server_is_not_given_a_modern_clients_roots(gateway, tmp_path):
    person = Person(tmp_path)
    async with connect(gateway, "legacy", "modern", **person.callbacks) as client:
        with pytest.raises(MCPError, match="roots"):
            await call(client, "ask", kind="roots")
    assert person.asked == []


@pytest.mark.parametrize(("region", "header"), [("eu-west", "eu-west"), ("Łódź\r\n", "=?base64?xYHDs2TFug0K?=")])
async def test_a_modern_server_gets_the_headers_that_mirror_arguments(gateway, way, region, header):
    async with connect(gateway, "modern", way) as client:
        await client.list_tools()
        assert await call(client, "locate", region=region) == header


def test_a_mirrored_header_comes_from_the_argument_and_not_from_the_client(gateway):
    call = {"name": "locate", "arguments": {"region": "eu"}}
    lie = {"Mcp-Param-Region": "us"}
    assert gateway.legacy("modern").request("tools/call", call, headers=lie).text == '"eu"'
    refused = gateway.modern("modern").request("tools/call", call, headers=lie)
    assert (refused.status, refused.error["code"]) == (400, -32020)


async def test_the_merged_endpoint_reaches_every_kind_of_server(gateway, way):
    async with connect(gateway, None, way, **Person().callbacks) as client:
        for server in WAYS:
            [answer] = await call(client, f"{server}__ask", kind="elicitation")
            assert answer["action"] == "accept"
            assert json.loads((await client.get_prompt(f"{server}__cat")).messages[0].content.text)[0] == "cat"
