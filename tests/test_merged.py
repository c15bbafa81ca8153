"""Resources and prompts on `/mcp`, where many servers are one."""

from contextlib import closing

import pytest

from support.client import LEGACY, MODERN
from support.gateway import eventually
from support.library import Library
from support.lifecycle import serving
from support.listener import Listener


@pytest.fixture(scope="module")
def libraries():
    wiki = Library("wiki", ("wiki://home", "file:///shared", "db://rows/7"), revisions=(LEGACY,))
    db = Library("db", ("file:///shared", "file:///db/dump"), ("db://rows/{id}",), revisions=(MODERN,))
    # A template that matches everything would otherwise be sent every URI.
    greedy = Library("greedy", (), ("{+anything}",))
    with closing(wiki), closing(db), closing(greedy):
        yield {"wiki": wiki, "db": db, "greedy": greedy}


@pytest.fixture(scope="module")
def gateway(libraries, tmp_path_factory):
    servers = {name: {"url": library.url} for name, library in libraries.items()}
    servers["db"]["alias"] = "store"
    with serving(tmp_path_factory.mktemp("merged"), mcpServers=servers) as gateway:
        yield gateway


@pytest.fixture(params=["modern", "legacy"])
def client(gateway, request):
    return getattr(gateway, request.param)()


def reader_of(client, uri):
    return client.request("resources/read", {"uri": uri}).result["contents"][0]["text"]


def names(client, method, key):
    return {item["name"] for item in client.request(method).result[key]}


def complete(client, **reference):
    return client.request("completion/complete", {"ref": reference, "argument": {"name": "id", "value": ""}})


def shown_to(libraries, uri):
    return [name for name, library in libraries.items() if library.has_seen(uri)]


@pytest.mark.parametrize(
    ("uri", "server"),
    [
        pytest.param("file:///db/dump", "db", id="listed, in a shared scheme"),
        pytest.param("db://rows/12", "db", id="by template"),
        pytest.param("db://rows/7", "wiki", id="listed, over another's template"),
        pytest.param("wiki://unlisted", "wiki", id="by scheme"),
    ],
)
def test_a_read_goes_to_the_best_claim_and_is_shown_to_no_other_server(client, libraries, uri, server):
    assert reader_of(client, uri) == server
    assert shown_to(libraries, uri) == [server]


def test_lists_hold_every_servers_items(client):
    eventually(lambda: names(client, "resources/list", "resources") == {"wiki", "db"})
    eventually(lambda: names(client, "resources/templates/list", "resourceTemplates") == {"db", "greedy"})
    eventually(lambda: names(client, "prompts/list", "prompts") == {"wiki__greet", "store__greet", "greedy__greet"})


def test_a_prompt_goes_to_its_server_under_its_own_name(client, libraries):
    assert client.request("prompts/get", {"name": "store__greet"}).result["messages"][0]["content"]["text"] == "db"
    assert libraries["db"].messages("prompts/get")[-1]["params"]["name"] == "greet"
    for unknown in "greet", "db__greet":
        assert client.request("prompts/get", {"name": unknown}).error["code"] == -32602


def test_completion_goes_to_the_server_of_the_prompt_or_template(client, libraries):
    assert complete(client, type="ref/prompt", name="wiki__greet").result["completion"]["values"] == ["wiki"]
    assert libraries["wiki"].messages("completion/complete")[-1]["params"]["ref"]["name"] == "greet"
    assert complete(client, type="ref/resource", uri="db://rows/{id}").result["completion"]["values"] == ["db"]


@pytest.mark.parametrize(("uri", "server"), [("wiki://watched", "wiki"), ("db://rows/watched", "db")])
def test_a_subscription_goes_to_one_server(client, libraries, uri, server):
    uri += f"/{type(client).__name__}"
    Listener(client, uri)
    assert eventually(lambda: shown_to(libraries, uri)) == [server]


def test_a_uri_that_no_server_claims_is_shown_to_none(gateway, client, libraries):
    uri = "vault://private"
    assert client.request("resources/read", {"uri": uri}).error["message"] == "Resource not found"
    assert complete(client, type="ref/resource", uri=uri).error
    assert gateway.legacy().request("resources/subscribe", {"uri": uri}).error
    Listener(gateway.modern(), uri)
    assert shown_to(libraries, uri) == []


def test_a_uri_that_two_servers_claim_is_read_only_at_a_servers_own_endpoint(serve, host):
    twins = {name: host(Library(name, ("file:///shared",))) for name in ("left", "right")}
    gateway = serve(mcpServers={name: {"url": twin.url} for name, twin in twins.items()})
    refusal = gateway.modern().request("resources/read", {"uri": "file:///shared"}).error
    assert shown_to(twins, "file:///shared") == []
    assert [reader_of(gateway.modern(name), "file:///shared") for name in twins] == list(twins)
    assert "/mcp/" in refusal["message"]


def test_a_uri_is_not_shown_to_a_neighbour_because_its_own_server_is_down(configure, host):
    private, public = Library("private", ("file:///private/plan",)), host(Library("public", ("file:///public/a",)))
    gateway = configure(mcpServers={"private": {"url": private.url}, "public": {"url": public.url}}).pin()
    private.close()
    answer = gateway.start().modern().request("resources/read", {"uri": "file:///private/plan"})
    assert not public.has_seen("file:///private/plan")
    assert answer.error


@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_a_stalled_server_and_a_dead_one_hide_nothing_of_a_healthy_one(configure, host, era):
    healthy, stalled = (host(Library(name, (f"{name}://a",))) for name in ("healthy", "stalled"))
    dead = Library("dead", ("dead://a",))
    gateway = configure(mcpServers={library.name: {"url": library.url} for library in (healthy, stalled, dead)}).pin()
    stalled.awake.clear()
    dead.close()
    client = getattr(gateway.start(), era)()

    assert sorted(client.tool_names()) == ["dead__echo", "healthy__echo", "stalled__echo"]
    Listener(client, "healthy://a")
    assert names(client, "resources/list", "resources") == {"healthy"}
    assert names(client, "prompts/list", "prompts") == {"healthy__greet"}
    assert reader_of(client, "healthy://a") == "healthy"
    assert client.call("healthy__echo").text == "{}"
    assert "`dead`" in client.call("dead__echo").result["content"][0]["text"]

    stalled.awake.set()
    host(Library("dead", ("dead://a",), port=dead.server_port))
    eventually(lambda: names(client, "resources/list", "resources") == {"healthy", "stalled", "dead"}, 60)


def test_a_server_that_stalls_is_listed_as_it_last_was(serve, host):
    libraries = [host(Library(name, (f"{name}://a",))) for name in ("left", "right")]
    client = serve(mcpServers={library.name: {"url": library.url} for library in libraries}).modern()
    eventually(lambda: names(client, "resources/list", "resources") == {"left", "right"})
    libraries[0].awake.clear()
    assert names(client, "resources/list", "resources") == {"left", "right"}
