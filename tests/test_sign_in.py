"""Callers who sign in with a JWT from a real OpenID provider."""

import json
import re
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from mcp import Client
from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider

from support.client import LEGACY, http
from support.fixtures import shared_server
from support.gateway import eventually
from support.lifecycle import serving
from support.listener import Listener
from support.probe import Probe, probe_server
from support.provider import AUDIENCE, CLIENT, Provider, claims_of
from support.review import unpadded
from support.sdk import QUIET
from support.server import ECHO, ToolServer

METADATA = "/.well-known/oauth-protected-resource"


class SessionKeeper(ToolServer):
    """Gives each handshake a session of its own, and answers a call with the session that it came in."""

    def __init__(self):
        super().__init__([ECHO, {**ECHO, "name": "scarce"}], (LEGACY,))

    def handle(self, connection, received):
        message = received.message
        if message.get("method") == "initialize":
            reply = {"jsonrpc": "2.0", "id": message["id"], "result": self.answer("initialize", {})}
            return connection.whole(200, reply, mcp_session_id=str(id(received)))
        if message.get("method") == "tools/call":
            result = self.call({"arguments": received.headers["mcp-session-id"]})
            return connection.whole(200, {"jsonrpc": "2.0", "id": message["id"], "result": result})
        super().handle(connection, received)


class Memory:
    """Where the SDK keeps its tokens."""

    tokens = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens


provider = shared_server(Provider)
second_provider = shared_server(Provider)
server = shared_server(SessionKeeper)


@pytest.fixture(scope="module")
def gateway(provider, second_provider, server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sign-in")
    (folder / "team.cedar").write_text(
        'forbid (principal, action, resource) when { context has user && context.user == "banned" };'
    )
    config = {
        "mcpServers": {"crm": {"url": server.url}, "probe": probe_server(folder)},
        "public_url": "https://warden.test",
        "jwt": [provider.entry(scopes=["mcp"]), second_provider.entry()],
        "limits": [{"tools": ["crm/scarce"], "max": 2, "per": "user", "window": "1h"}],
        "policies": ["team.cedar"],
    }
    with serving(folder, **config) as gateway:
        yield gateway


def encoded(value):
    return unpadded(json.dumps(value).encode())


def assert_refused(gateway, server, token):
    calls = len(server.calls)
    answer = gateway.modern("crm", token).call("echo")
    assert answer.status == 401
    assert 'error="invalid_token"' in answer.headers["www-authenticate"]
    assert f'resource_metadata="https://warden.test{METADATA}/mcp/crm"' in answer.headers["www-authenticate"]
    assert len(server.calls) == calls
    assert token not in answer.body.decode() + gateway.log()


@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_a_good_token_calls_a_tool_and_the_receipt_names_its_user(gateway, provider, server, era):
    token = provider.token("alice")
    assert getattr(gateway, era)("crm", token).call("echo").text
    receipt = gateway.receipts()[-1]
    assert (receipt["agent"], receipt["user"], receipt["issuer"]) == ("coder", "alice", provider.issuer)
    assert not any(token in received.body.decode() + str(received.headers) for received in server.received)
    assert token not in json.dumps(gateway.receipts()) + gateway.log()


@pytest.mark.parametrize(
    "claims",
    [
        pytest.param({"aud": "https://elsewhere.test/mcp"}, id="wrong audience"),
        pytest.param({"aud": f"{AUDIENCE}/"}, id="audience with a slash added"),
        pytest.param({"aud": []}, id="no audience"),
        pytest.param({"iss": "https://elsewhere.test"}, id="wrong issuer"),
        pytest.param({"exp": 1_000_000_000}, id="expired"),
        pytest.param({"nbf": 9_000_000_000}, id="not yet valid"),
        pytest.param({"client_id": "stranger"}, id="unknown agent"),
        *(pytest.param({claim: None}, id=f"no {claim}") for claim in ("iss", "exp", "sub", "client_id")),
    ],
)
def test_a_well_signed_token_with_a_bad_claim_is_refused(gateway, provider, server, claims):
    assert_refused(gateway, server, provider.token("alice", **claims))


def test_an_unsigned_token_and_an_altered_one_are_refused(gateway, provider, server):
    token = provider.token("alice")
    header, payload, signature = token.split(".")
    assert gateway.modern("crm", token).call("echo").text
    assert_refused(gateway, server, f"{encoded({'alg': 'none'})}.{payload}.")
    assert_refused(gateway, server, f"{header}.{encoded({**claims_of(token), 'sub': 'bob'})}.{signature}")


def test_one_trusted_issuer_cannot_sign_for_another(gateway, provider, second_provider, server):
    assert gateway.modern("crm", second_provider.token("alice")).call("echo").text
    assert_refused(gateway, server, second_provider.token("alice", iss=provider.issuer))


def test_a_missing_scope_is_named(gateway, provider):
    answer = gateway.modern("crm", provider.token("alice", scope="profile")).call("echo")
    assert answer.status == 403
    assert re.search(r'insufficient_scope".*scope="mcp"|scope="mcp".*insufficient_scope', str(answer.headers))


@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/mcp/crm", "/mcp/sse"])
def test_a_caller_with_no_token_is_led_to_the_issuer_by_the_public_url(gateway, provider, path):
    answer = http("POST", gateway.url + path, body={}, headers={"X-Forwarded-Host": "elsewhere.test"})
    assert answer.status == 401
    pointer = urlsplit(re.search(r'resource_metadata="([^"]+)"', answer.headers["www-authenticate"])[1])
    assert (pointer.scheme, pointer.netloc) == ("https", "warden.test")
    metadata = http("GET", gateway.url + pointer.path).last
    assert metadata["authorization_servers"][0] == provider.issuer
    # A token for the resource that the client is told of has to sign in.
    assert gateway.modern("crm", provider.token("alice", metadata["resource"])).call("echo").status == 200


def test_the_metadata_is_also_at_the_root_with_the_exact_resource(gateway):
    for path in "", "/mcp", "/mcp/":
        assert http("GET", gateway.url + METADATA + path).last["resource"] == AUDIENCE


def test_a_token_for_one_servers_endpoint_signs_in_only_there(serve, provider, server):
    def statuses(token):
        ask = [gateway.modern(name, token).request("tools/list").status for name in ("crm", "sse", None)]
        return [*ask, http("GET", f"{gateway.url}/v1/results", token).status]

    # A public URL may itself look like a server's endpoint, and a server's name like a transport's.
    base = "https://warden.test/mcp/gateway"
    entries = {name: provider.entry(audience=f"{base}/mcp/{name}", scopes=[name]) for name in ("crm", "sse")}
    servers = {name: {"url": server.url} for name in entries}
    gateway = serve(mcpServers=servers, public_url=base, jwt=[*entries.values(), provider.entry(audience=base)])
    crm, sse = (entry["audience"] for entry in entries.values())
    assert statuses(provider.token("alice", base)) == [200, 200, 200, 200]
    assert statuses(provider.token("alice", crm, "crm sse")) == [200, 401, 401, 401]
    assert statuses(provider.token("alice", scope="crm sse", aud=[crm, sse])) == [200, 200, 401, 401]
    assert statuses(provider.token("alice", scope="crm", aud=[crm, sse])) == [200, 403, 401, 401]

    for name, entry in entries.items():
        metadata = http("GET", f"{gateway.url}{METADATA}/mcp/{name}").last
        assert (metadata["resource"], metadata["scopes_supported"]) == (entry["audience"], [name])
        assert f'scope="{name}"' in http("POST", gateway.endpoint(name), body={}).headers["www-authenticate"]
    assert http("GET", gateway.url + METADATA).last["resource"] == base


def test_a_key_may_lack_an_id_and_name_its_algorithm_by_its_curve(serve, provider, server):
    def signed(key, **header):
        message = f"{encoded(header)}.{encoded(claims)}"
        return f"{message}.{unpadded(key.sign(message.encode()))}"

    key, claims = Ed25519PrivateKey.generate(), claims_of(provider.token("alice"))
    public = {"kty": "OKP", "crv": "Ed25519", "alg": "Ed25519", "x": unpadded(key.public_key().public_bytes_raw())}
    provider.control("override", path="/curve", status=200, body={"keys": [public]})
    gateway = serve(mcpServers={"crm": {"url": server.url}}, jwt=[provider.entry(jwks_url=f"{provider.issuer}/curve")])
    for header in {"alg": "Ed25519"}, {"alg": "EdDSA", "kid": "2027"}:
        assert gateway.modern("crm", signed(key, **header)).call("echo").status == 200
        assert gateway.modern("crm", signed(Ed25519PrivateKey.generate(), **header)).call("echo").status == 401


@pytest.mark.anyio
@pytest.mark.filterwarnings(QUIET)
async def test_the_sdk_logs_in_knowing_only_the_gateways_url(configure, provider, server):
    gateway = configure(mcpServers={"crm": {"url": server.url}})
    gateway.configure(jwt=[provider.entry(audience=gateway.endpoint(), agents={"warden": "coder"}, scopes=["mcp"])])
    url = gateway.pin().start().endpoint("crm")
    login = ClientCredentialsOAuthProvider(url, Memory(), **CLIENT, token_endpoint_auth_method="client_secret_post")
    async with Client(url, auth=login) as client:
        assert not (await client.call_tool("echo")).is_error
    assert gateway.receipts()[-1]["issuer"] == provider.issuer


def test_a_session_goes_on_with_a_refreshed_token(gateway, provider):
    client = gateway.legacy("crm", provider.token("alice"))
    upstream_session, old = client.call("echo").text, client.token
    client.token = provider.token("alice")
    assert client.token != old
    assert client.call("echo").text == upstream_session


def test_a_stream_ends_when_its_token_expires_and_the_session_does_not(gateway, provider):
    client = gateway.legacy("crm", provider.token("brief"))
    # Thirty seconds of difference between clocks are forgiven.
    client.token = provider.token("brief", exp=int(time.time()) - 25)
    listener = Listener(client)
    eventually(lambda: listener.has_ended and client.request("ping").status == 401)
    client.token = provider.token("brief")
    assert client.call("echo").text


def test_a_session_is_unknown_to_every_other_user(gateway, provider, second_provider):
    owner = gateway.legacy("crm", provider.token("alice"))
    for token in provider.token("bob"), second_provider.token("alice"), gateway.key:
        other = gateway.legacy("crm", token)
        other.headers = owner.headers
        assert other.call("echo").status == other.listen().status == 404
        assert http("DELETE", owner.url, token, headers=owner.headers).status == 404
    assert owner.call("echo").text


def test_users_do_not_share_a_session_at_the_server(gateway, provider, second_provider):
    tokens = [provider.token("alice"), provider.token("bob"), second_provider.token("alice"), gateway.key]
    sessions = [gateway.modern("crm", token).call("echo").text for token in tokens]
    assert len(set(sessions)) == len(tokens)
    assert gateway.modern("crm", provider.token("alice")).call("echo").text == sessions[0]


def test_users_do_not_share_a_process(gateway, provider):
    alice, bob = (Probe(gateway.modern("probe", provider.token(user))) for user in ("alice", "bob"))
    assert alice.describe()["pid"] == alice.describe()["pid"] != bob.describe()["pid"]


def test_a_limit_for_each_user_outlasts_tokens_and_sessions(gateway, provider, second_provider):
    for connect in gateway.modern, gateway.legacy:
        assert connect("crm", provider.token("carol")).call("scarce").text
    assert "limit" in gateway.modern("crm", provider.token("carol")).call("scarce").refusal
    for token in provider.token("dave"), second_provider.token("carol"):
        assert gateway.modern("crm", token).call("scarce").text


def test_a_policy_sees_the_user(gateway, provider):
    assert "team.cedar" in gateway.modern("crm", provider.token("banned")).call("echo").refusal


def test_new_keys_are_picked_up_and_withdrawn_ones_stop_working(serve, cleanup, server):
    provider = cleanup.enter_context(closing(Provider()))
    gateway = serve(mcpServers={"crm": {"url": server.url}}, jwt=[provider.entry()])
    old = gateway.modern("crm", provider.token("alice"))
    assert old.call("echo").text
    provider.control("revoke")
    new = gateway.modern("crm", provider.token("alice"))
    eventually(lambda: new.call("echo").status == 200)
    assert old.call("echo").status == 401


def test_while_the_provider_is_down_tokens_get_503_and_keys_still_work(serve, server):
    with closing(Provider()) as provider:
        token = provider.token("alice")
    gateway = serve(mcpServers={"crm": {"url": server.url}}, jwt=[provider.entry()])
    assert gateway.modern("crm", token).call("echo").status == 503
    assert gateway.modern("crm").call("echo").text
