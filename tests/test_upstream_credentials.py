"""Credentials for tool servers, which the agent never sees."""

import pytest

from support.client import LEGACY, MODERN
from support.fixtures import shared_server
from support.gateway import eventually
from support.probe import Probe, probe_server
from support.provider import CLIENT, Provider, claims_of
from support.server import ToolServer, text


class Guarded(ToolServer):
    """Turns away a request with no bearer token or a revoked one."""

    def __init__(self, revision=MODERN):
        super().__init__(revisions=(revision,))
        self.revoked, self.refuses_calls, self.ran = set(), False, 0

    def handle(self, connection, received):
        token, is_call = bearer(received), received.message.get("method") == "tools/call"
        if not token or token in self.revoked or (is_call and self.refuses_calls):
            return connection.whole(401)
        super().handle(connection, received)

    def call(self, params):
        self.ran += 1
        return text("done")

    @property
    def last_token(self):
        return bearer(next(sent for sent in reversed(self.received) if sent.message.get("method") == "tools/call"))


def bearer(received):
    return received.headers.get("authorization", "").removeprefix("Bearer ")


def shown_to_people(gateway):
    files = [gateway.folder / "serve.log", *(gateway.folder / "state").glob("*/*.json*")]
    return "".join(file.read_text() for file in files)


provider = shared_server(Provider)


@pytest.fixture
def with_oauth(serve, provider):
    def start(server, **oauth):
        settings = {"url": server.url, "oauth": {**CLIENT, "token_url": provider.token_url, **oauth}}
        return serve(mcpServers={"crm": settings}, jwt=[provider.entry()])

    return start


def test_headers_come_from_the_config_the_environment_and_files(serve, host, tmp_path):
    server = host(Guarded())
    (tmp_path / "tenant").write_text("secret-from-a-file\n")
    settings = {
        "url": server.url,
        "headers": {"Authorization": "Bearer ${CRM_TOKEN}", "X-Region": "eu"},
        "header_files": {"X-Tenant": "tenant"},
    }
    gateway = serve(mcpServers={"crm": settings}, env={"CRM_TOKEN": "secret-from-a-variable"})
    answer = gateway.modern("crm").request("tools/call", {"name": "echo"}, headers={"X-Tenant": "chosen by the agent"})
    assert answer.text == "done"
    sent = {(bearer(sent), sent.headers["x-region"], *sent.headers.get_all("x-tenant")) for sent in server.received}
    assert sent == {("secret-from-a-variable", "eu", "secret-from-a-file")}
    assert "secret-from" not in shown_to_people(gateway) + answer.body.decode() + str(answer.headers)


def test_a_process_gets_its_own_variables_and_none_of_wardens(serve, tmp_path):
    (tmp_path / "token").write_text("secret-from-a-file\n")
    settings = probe_server(tmp_path, env={"PASSED": "${OUTER}"}, env_files={"FILED": "token"})
    gateway = serve(mcpServers={"probe": settings}, env={"OUTER": "secret-from-a-variable"})
    seen = Probe(gateway.modern("probe")).describe()["env"]
    assert (seen["PASSED"], seen["FILED"]) == ("secret-from-a-variable", "secret-from-a-file")
    assert "OUTER" not in seen
    assert "secret-from" not in shown_to_people(gateway)


def test_a_rejected_header_is_reported_without_its_value(serve, host):
    server = host(Guarded())
    gateway = serve(mcpServers={"crm": {"url": server.url, "headers": {"Authorization": "Bearer fixed-secret"}}})
    server.revoked.add("fixed-secret")
    answer = gateway.modern("crm").call("echo")
    # A 401 would send the client off to log in again.
    assert answer.status == 200 and answer.result["isError"]
    assert "401" in answer.body.decode() and "fixed-secret" not in answer.body.decode()


def test_client_credentials_give_one_token_for_all_callers(with_oauth, host, provider):
    server = host(Guarded())
    gateway, tokens = with_oauth(server, scopes=["crm.read"]), set()
    for token in gateway.key, provider.token("alice"):
        assert gateway.modern("crm", token).call("echo").text == "done"
        tokens.add(server.last_token)
    [token] = tokens
    assert claims_of(token).items() >= {"client_id": "warden", "aud": server.url, "scope": "crm.read"}.items()
    assert token not in shown_to_people(gateway) and CLIENT["client_secret"] not in shown_to_people(gateway)


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
@pytest.mark.parametrize("grant", ["client_credentials", "token_exchange"])
def test_a_token_is_renewed_after_a_401_and_the_call_runs_once(with_oauth, host, provider, grant, revision):
    server = host(Guarded(revision))
    client = with_oauth(server, grant=grant).modern("crm", provider.token("alice"))
    assert client.call("echo").text == "done"
    server.revoked.add(server.last_token)
    assert client.call("echo").text == "done"
    assert server.last_token not in server.revoked
    assert server.ran == 2


def test_a_server_that_refuses_every_token_is_tried_only_twice(with_oauth, host):
    server = host(Guarded())
    server.refuses_calls = True
    assert "did not run" in with_oauth(server).modern("crm").call("echo").result["content"][0]["text"]
    assert len(server.calls) == 2


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_each_user_gets_an_exchanged_token_and_their_own_never_passes(with_oauth, host, provider, revision):
    server = host(Guarded(revision))
    gateway = with_oauth(server, grant="token_exchange", audience="crm")
    tokens = {user: provider.token(user) for user in ("alice", "bob")}
    for connect in gateway.modern, gateway.legacy:
        for user, token in tokens.items():
            assert connect("crm", token).call("echo").text == "done"
            assert claims_of(server.last_token).items() >= {"sub": user, "aud": "crm"}.items()
    everything = "".join(sent.body.decode() + str(sent.headers) for sent in server.received) + shown_to_people(gateway)
    assert not any(token in everything for token in tokens.values())


def test_a_caller_with_no_user_does_not_fall_back_on_the_gateways_token(with_oauth, host):
    server = host(Guarded())
    result = with_oauth(server, grant="token_exchange").modern("crm").call("echo").result
    assert result["isError"] and "JWT" in result["content"][0]["text"]
    assert server.calls == []


def test_a_failing_provider_is_reported_without_its_words_and_then_tried_again(with_oauth, host, provider):
    server = host(Guarded())
    gateway = with_oauth(server, grant="token_exchange")
    client = gateway.modern("crm", provider.token("alice"))
    provider.control("override", path="/token", status=400, body={"error": "invalid_grant", "error_description": "shh"})
    try:
        reason = client.call("echo").result["content"][0]["text"]
    finally:
        provider.control("override", path="/token")
    assert "invalid_grant" in reason and "shh" not in reason + gateway.log()
    eventually(lambda: not client.call("echo").result.get("isError"))
    assert server.ran == 1


def test_the_resource_may_be_another_or_be_left_out(serve, host, provider):
    """With no resource, this provider gives an opaque token."""
    servers, oauth = (
        {"api://crm": host(Guarded()), "none": host(Guarded())},
        {**CLIENT, "token_url": provider.token_url},
    )
    settings = [{"url": it.url, "oauth": {**oauth, "resource": resource}} for resource, it in servers.items()]
    gateway = serve(mcpServers=dict(zip("ab", settings, strict=True)))
    assert gateway.modern("a").call("echo").text == gateway.modern("b").call("echo").text == "done"
    assert claims_of(servers["api://crm"].last_token)["aud"] == "api://crm" and "." not in servers["none"].last_token
