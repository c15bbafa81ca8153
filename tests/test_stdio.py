"""`warden stdio`, under the Python SDK's client."""

import asyncio

import pytest
from mcp import Client, StdioServerParameters

from support.client import LEGACY, MODERN
from support.lifecycle import serving
from support.paths import WARDEN
from support.sdk import QUIET, Person, SdkServer, call

pytestmark = pytest.mark.filterwarnings(QUIET)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    server = SdkServer()
    try:
        with serving(tmp_path_factory.mktemp("stdio"), mcpServers=server.entries()) as gateway:
            yield gateway
    finally:
        server.close()


@pytest.fixture(params=["modern", "legacy"])
def era(request):
    return request.param


@pytest.fixture
def session(gateway, era):
    """Runs `steps` with a client that spawned the command, and that reaches a server of its own era."""

    async def connected(steps, options):
        arguments, key = ["stdio", "--url", gateway.endpoint(era)], {"WARDEN_API_KEY": gateway.key}
        command = StdioServerParameters(command=str(WARDEN), args=arguments, env=key)
        mode = "auto" if era == "modern" else "legacy"
        async with Client(command, mode=mode, cache=None, read_timeout_seconds=60, **options) as client:
            return await steps(client)

    return lambda steps, **options: asyncio.run(connected(steps, options))


def test_it_lists_and_calls_in_the_client_s_own_era(session, era):
    async def steps(client):
        assert "era" in [tool.name for tool in (await client.list_tools()).tools]
        assert (await client.read_resource("notes://ant")).contents[0].text == "in notes://ant"
        return client.protocol_version, await call(client, "era")

    assert set(session(steps)) == {MODERN if era == "modern" else LEGACY}


def test_elicitation_reaches_the_person_and_the_answers_return(session):
    answers = session(lambda client: call(client, "ask", kind="elicitation", times=2), **Person().callbacks)
    assert [answer["content"]["name"] for answer in answers] == ["answer 1", "answer 2"]


def test_progress_arrives_in_order(session):
    seen = []

    async def note(progress, *_):
        seen.append(progress)

    session(lambda client: client.call_tool("count", progress_callback=note))
    assert seen == list(range(1, 21))


@pytest.mark.parametrize("era", ["modern"])
def test_arguments_are_mirrored_as_the_listed_schema_asks(session):
    async def steps(client):
        await client.list_tools()
        return [await call(client, "locate", region=region) for region in ("north", "nörd")]

    assert session(steps) == ["north", "=?base64?bsO2cmQ=?="]
