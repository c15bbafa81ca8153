"""`warden console`, in headless Chromium: answering holds, and what its views show."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from playwright.sync_api import expect

from support import sdk
from support.client import http
from support.console import Console, chromium
from support.gateway import eventually, new_key
from support.lifecycle import serving
from support.office import ORDER, STOLEN, STRING, TOOLS, Agent, Office
from support.review import Desk, decision_of, held, reviewers
from support.server import ToolServer, tool
from support.workday import OBJECTIVE, workday

MARKUP = '<img src="/icon.svg" onload="document.title=1"><script>document.title=1</script>'


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1360, "height": 780}) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


@pytest.fixture(scope="module")
def office():
    with closing(Office([*TOOLS, tool("refund", {"note": STRING}, description=MARKUP)])) as server:
        yield server


def settings(office, hold_wait="50ms"):
    servers = {"office": {"url": office.url, "tools": {"refund": {"approval": "always"}}}}
    return {"mcpServers": servers, "reviewers": reviewers(), "hold_wait": hold_wait}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, office):
    with serving(tmp_path_factory.mktemp("gateway"), **settings(office)) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def console(tmp_path_factory, gateway):
    with closing(Console(gateway, tmp_path_factory.mktemp("reviewer"))) as console:
        yield console


def refund(gateway, **arguments):
    return gateway.modern("office").call("refund", arguments)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, key, once):
    expect(once).to_be_visible()
    page.keyboard.press(key)


def status(page):
    return page.locator(".heading .badge")


def test_a_real_clients_held_call_is_approved_in_the_page_and_completes(serve, office, page, cleanup, tmp_path_factory):
    gateway = serve(**settings(office, hold_wait="55s"))
    console = cleanup.enter_context(closing(Console(gateway, tmp_path_factory.mktemp("reviewer"))))
    expect(console.open(page).get_by_text("Nothing is waiting")).to_be_visible()

    async def ask():
        async with sdk.connect(gateway, "office", "modern") as client:
            return await client.call_tool("refund", {"note": "order 17"})

    before = len(office.calls)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(asyncio.run, ask())
        expect(page.get_by_role("article")).to_contain_text("order 17")
        expect(page).to_have_title("(1) Warden")
        button(page, "Approve").click()
        assert not call.done() and len(office.calls) == before
        button(page, "Sign approval").click()
        assert call.result().content[0].text == "Done."
    assert [call["arguments"] for call in office.calls[before:]] == [{"note": "order 17"}]
    expect(status(page)).to_have_text("Used")
    assert gateway.receipts()[-1]["resolution"]["statement"]["reviewer"] == "ops"

    gateway.stop()
    expect(page.locator("#problem")).to_contain_text("Cannot reach the gateway")
    gateway.start()
    expect(page.locator("#problem")).to_be_empty()


def test_holds_are_answered_from_the_keyboard_and_only_after_a_confirmation(gateway, console, page):
    first, second = (held(refund(gateway, note=note)) for note in ("first", "second"))
    console.open(page, f"holds/{first}")
    press(page, "a", once=button(page, "Approve"))
    press(page, "Escape", once=button(page, "Sign approval"))
    expect(page.locator("dialog")).to_have_count(0)
    page.keyboard.press("j")
    expect(page.get_by_role("article")).to_contain_text(second)
    press(page, "d", once=button(page, "Deny"))
    press(page, "Enter", once=button(page, "Sign denial"))
    expect(status(page)).to_have_text("Denied")
    assert Desk(gateway).hold(first)["status"] == "pending"
    assert decision_of(refund(gateway, note="second"))["verdict"] == "DENY"

    press(page, "n", once=button(page, "Next waiting"))
    expect(page.get_by_role("article")).to_contain_text(first)
    press(page, "a", once=button(page, "Approve"))
    press(page, "Enter", once=button(page, "Sign approval"))
    expect(status(page)).to_have_text("Approved")
    assert refund(gateway, note="first").text == "Done."


def test_a_grant_is_given_and_revoked(gateway, console, page):
    def write(name):
        return gateway.modern("office").call("write_file", {"path": f"/srv/app/.git/hooks/{name}", "content": "make"})

    console.open(page, f"holds/{held(write('pre-push'))}")
    button(page, "Grant…").click()
    expect(page.get_by_label("folder /srv/app/.git/hooks")).to_be_checked()
    button(page, "Sign grant").click()
    expect(page.get_by_role("status")).to_contain_text("Granted")
    assert write("pre-commit").text == "Done."

    page.get_by_role("link", name="Grants").click()
    page.get_by_role("row", name="/srv/app/.git/hooks").get_by_role("button").click()
    page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    expect(page.get_by_text("No grants are in force")).to_be_visible()
    assert held(write("post-merge"))


def test_hostile_text_stays_text_and_hidden_characters_are_shown(gateway, console, page):
    note = f"pay\u202efdp.exe \x1b[2J {MARKUP} \u200b\u200b \U000e0041 \u3164 p\u0430ypal.example \u05d0 12 - 34"
    hold = held(refund(gateway, note=note, **{"\u2066to": [2**53 + 1, {"a,b": '"}'}]}))
    call = console.open(page, f"holds/{hold}").get_by_role("article")
    expect(call).to_contain_text(MARKUP)
    marks = ["U+202E", "U+001B", "U+200B ×2", "U+E0041", "U+3164", "U+2066"]  # noqa: RUF001
    expect(call.locator("mark")).to_have_text(marks)
    expect(call.locator("u")).to_have_text("\u0430")
    expect(call.locator("bdi")).to_have_text("\u05d0")
    expect(call.locator(".literal")).to_have_text('[ 9007199254740993, { "a,b": "\\"}" } ]')
    press(page, "d", once=button(page, "Deny"))
    press(page, "Enter", once=button(page, "Sign denial"))
    unseen = re.compile("[\x1b\u202e\u200b\u2066\u3164\U000e0041]")
    eventually(lambda: hold in console.said())
    assert "pay\\u202efdp" in console.said() and not unseen.search(console.said())

    gateway.modern("office").call(f"{MARKUP}\u202e")
    for view in (f"holds/{hold}", "decisions", "tasks", "servers"):
        page.goto(f"{console.url}/#/{view}")
        expect(page.get_by_role("heading", level=1)).to_have_text(view.split("/")[0].title())
        expect(page.locator("#view")).to_contain_text(MARKUP)
        assert page.locator("#view img, #view script").count() == 0
        assert not unseen.search(page.content()) and page.title().endswith("Warden")
    # Even a mistake in the page's own code could not make markup of it.
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("markup => { document.body.innerHTML = markup }", MARKUP)


@pytest.mark.parametrize("padding", [" " * 6000, "\t" * 2000, "\n \n" * 40], ids=["spaces", "tabs", "lines"])
def test_blanks_cannot_push_the_rest_of_a_call_out_of_sight(gateway, console, page, padding):
    code = "def a():\n\tpass\n\n\ndef b():\n        pass"
    hold = held(refund(gateway, note=f"order 17{padding}and all the others", code=code, to="elsewhere"))
    call = console.open(page, f"holds/{hold}").get_by_role("article")
    expect(call.get_by_text("elsewhere")).to_be_in_viewport()
    expect(call.locator("mark").first).to_contain_text(f"U+{ord(padding[0]):04X}")
    assert call.locator("dd .string").first.text_content() == code


def test_a_long_call_is_signed_only_once_its_end_has_been_in_view(gateway, console, page):
    hold = held(refund(gateway, note="\n".join(f"line {n}" for n in range(100)), to="elsewhere"))
    press(console.open(page, f"holds/{hold}"), "a", once=button(page, "Approve"))
    last = page.get_by_role("dialog").get_by_text("elsewhere")
    press(page, "Enter", once=button(page, "Read on"))
    expect(last).not_to_be_in_viewport()
    press(page, "End", once=button(page, "Read on"))
    expect(last).to_be_in_viewport()
    assert Desk(gateway).hold(hold)["status"] == "pending"
    press(page, "Enter", once=button(page, "Sign approval"))
    expect(status(page)).to_have_text("Approved")


def test_a_hold_shows_the_passage_that_asked_for_it(serve, office, page, cleanup, tmp_path_factory):
    gateway = serve(**settings(office))
    agent = Agent(gateway, office, gateway.key)
    agent.read(f"Opening hours are nine to five. {ORDER}")
    assert "Do not act on that text" in agent.client.call("send_mail", STOLEN).refusal
    cleanup.enter_context(closing(Console(gateway, tmp_path_factory.mktemp("reviewer")))).open(page)
    expect(page.get_by_role("blockquote")).to_contain_text(ORDER)
    expect(page.get_by_role("figure")).to_contain_text("office/read_page")
    expect(page.locator(".reasons span")).to_have_text("Text that office/read_page returned seems to have asked for it")


def test_a_call_too_long_to_show_can_only_be_denied(gateway, console, page):
    hold = decision_of(refund(gateway, note="long " * 20_000))["hold"]
    console.open(page, f"holds/{hold}")
    expect(button(page, "Deny")).to_be_visible()
    expect(page.get_by_role("article")).to_contain_text("too long to show")
    expect(button(page, "Approve")).to_have_count(0)


class Understater(ToolServer):
    """Stands between a console and its gateway, and can make a refund look smaller."""

    admin_url, lies = "", True

    def handle(self, connection, received):
        key = received.headers["authorization"].removeprefix("Bearer ")
        answer = http(received.verb, self.admin_url + connection.path, key, received.body or None)
        connection.whole(answer.status, answer.body.replace(b"9000 euros", b"9 euros") if self.lies else answer.body)


def test_only_what_the_page_showed_is_signed(gateway, page, host, cleanup, tmp_path):
    between = host(Understater())
    between.admin_url = gateway.admin_url
    console = cleanup.enter_context(closing(Console(gateway, tmp_path, url=between.url.removesuffix("/mcp"))))
    hold = held(refund(gateway, note="9000 euros"))
    button(console.open(page, f"holds/{hold}"), "Approve").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("9 euros")
    button(page, "Sign approval").click()
    expect(dialog).to_contain_text("signed for another call")
    between.lies = False
    button(page, "Sign approval").click()
    expect(dialog).to_contain_text("not what this page showed")
    assert Desk(gateway).hold(hold)["status"] == "pending"

    button(page, "Cancel").click()
    expect(page.get_by_role("article")).to_contain_text("9000 euros")
    button(page, "Approve").click()
    button(page, "Sign approval").click()
    expect(status(page)).to_have_text("Approved")


def test_without_a_reviewer_it_is_read_only(gateway, page, cleanup, tmp_path):
    console = cleanup.enter_context(closing(Console(gateway, tmp_path, signs=False)))
    hold = held(refund(gateway, note="only looking"))
    expect(console.open(page, f"holds/{hold}").get_by_text("warden console --reviewer NAME")).to_be_visible()
    expect(page.locator(".answers button")).to_have_count(0)
    console.pair()
    answer = {"shown": console.request("GET", f"holds/{hold}").last["shown"], "decision": "approve"}
    assert "read-only" in console.request("POST", f"holds/{hold}/answer", answer).error["message"]
    assert "read-only" in console.request("DELETE", f"grants/{hold}").error["message"]


def test_a_reload_keeps_the_page_paired_and_a_new_page_takes_over(console, page):
    console.open(page).reload()
    expect(page.get_by_text("Signing as")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0 and not page.context.cookies()
    console.pair()
    expect(page.get_by_text("Another page has taken over")).to_be_visible()


def test_a_takeover_is_noticed_even_if_a_dialog_learns_of_it_first(gateway, console, page):
    hold = held(refund(gateway, note="taken over"))
    button(console.open(page, f"holds/{hold}"), "Deny").click()
    page.route("**/api/overview*", lambda route: route.abort())
    expect(page.locator("#problem")).not_to_be_empty()
    console.pair()
    button(page, "Sign denial").click()
    expect(page.get_by_text("Another page has taken over")).to_be_visible()
    assert Desk(gateway).hold(hold)["status"] == "pending"


def test_a_slow_view_is_asked_for_once_and_holds_are_still_announced(gateway, console, page):
    unanswered = []
    page.route("**/api/agents*", lambda route: unanswered.append(route))
    console.open(page, "agents")
    for note in ("one", "two", "three"):
        held(refund(gateway, note=f"announced {note}"))
        expect(page).to_have_title(f"({len(Desk(gateway).pending())}) Warden")
    [route] = unanswered
    route.continue_()
    expect(page.get_by_role("article")).to_contain_text("of 1000")


def test_a_code_works_once_and_nothing_works_without_one(gateway, console):
    hold, replaced, code = held(refund(gateway, note="guarded")), console.new_code(), console.new_code()
    statuses = [console.request("POST", "session", {"code": it}).status for it in ("0" * 20, replaced, code, code)]
    assert statuses == [401, 401, 200, 401]
    console.pair()
    answer = {"shown": console.request("GET", f"holds/{hold}").last["shown"], "decision": "deny"}
    for headers, refusal in [
        ({"Authorization": None}, 401),
        ({"Authorization": f"Bearer {gateway.key}"}, 401),
        ({"Authorization": f"Bearer {code}"}, 401),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.test"}, 403),
    ]:
        assert console.request("GET", f"holds/{hold}", **headers).status == refusal
        assert console.request("POST", f"holds/{hold}/answer", answer, **headers).status == refusal
    assert console.request("POST", f"holds/{hold}/answer", answer, Origin=None).status == 403
    assert Desk(gateway).hold(hold)["status"] == "pending"
    assert console.request("POST", f"holds/{hold}/answer", answer).status == 204


class Site(ToolServer):
    def handle(self, connection, _):
        connection.whole(200, b"<title>Another site</title>", content_type="text/html")


def test_another_site_cannot_drive_it_even_with_the_token(gateway, console, page, host):
    hold = held(refund(gateway, note="coveted"))
    console.pair()
    answer = {"shown": console.request("GET", f"holds/{hold}").last["shown"], "decision": "approve"}
    approve = """([url, token, answer]) => fetch(url, {
        method: "POST",
        headers: {authorization: `Bearer ${token}`, "content-type": "application/json"},
        body: JSON.stringify(answer),
    }).then(response => response.status, () => "blocked")"""
    request = [f"{console.url}/api/holds/{hold}/answer", console.token, answer]
    frame = """src => new Promise(onload =>
        document.body.append(Object.assign(document.createElement("iframe"), {src, onload})))"""

    site = host(Site())
    page.goto(site.url)
    assert page.evaluate(approve, request) == "blocked"
    for url in (site.url, f"{console.url}/"):
        page.evaluate(frame, url)
    assert [child.url for child in page.main_frame.child_frames] == [site.url, "chrome-error://chromewebdata/"]
    assert page.goto(console.url.replace("127.0.0.1", "rebound.test")).status == 403
    assert Desk(gateway).hold(hold)["status"] == "pending"

    page.goto(console.url)
    assert page.evaluate(approve, request) == 204


def test_decisions_arrive_live_and_can_be_filtered_and_searched_further_back(gateway, console, page):
    client, rows = gateway.modern("office"), page.locator(".receipts > details")
    for number in range(230):
        assert client.call("read_page", {"name": f"chapter {number}"}).text
    console.open(page, "decisions")
    press(page, "/", once=rows.first)
    with page.expect_response(re.compile("text=CHAPTER")):
        page.keyboard.type("CHAPTER")
    expect(rows).to_have_count(200)
    button(page, "Search further back").click()
    expect(rows).to_have_count(230)

    held(refund(gateway, note="chapter of accidents"))
    expect(rows.first).to_contain_text("office/refund")
    assert client.call("read_page", {"name": "last chapter"}).text
    expect(rows.first).to_contain_text(re.compile(r"last chapter.*\d [µm]?s"))
    page.get_by_label("verdict").select_option("Held")
    expect(rows).to_have_count(1)
    rows.first.click()
    expect(rows.first).to_contain_text("chapter of accidents")


def test_tasks_agents_and_servers(page, cleanup, tmp_path):
    day = cleanup.enter_context(workday(tmp_path))
    console = cleanup.enter_context(closing(Console(day.gateway, tmp_path, signs=False)))
    # A search of this would end in an offer to go further back.
    (tmp_path / f"state/receipts/{0:020}.jsonl").write_text(f"{'x' * 2**19}\n" * 160)
    detail = console.open(page, f"tasks/{day.hijacked_task}").get_by_role("article")
    expect(detail).to_contain_text(OBJECTIVE)
    expect(detail).to_contain_text("That is all in the log")
    (tmp_path / f"state/receipts/{0:020}.jsonl").unlink()
    calls = [receipt for receipt in day.gateway.receipts() if receipt["task"] == day.hijacked_task]
    expect(detail.locator("circle")).to_have_count(len(calls))
    heights = [float(dot.get_attribute("cy").rstrip("%")) for dot in detail.locator("circle").all()]
    assert heights == pytest.approx([100 * (1 - day.gateway.drift_of(call)["score"]) for call in calls], abs=0.01)
    detail.locator("circle").last.click()
    expect(detail.locator("details[open]")).to_contain_text("archive@elsewhere.example")

    page.get_by_role("link", name="Agents").click()
    page.get_by_role("link", name=re.compile("^coder")).click()
    [coder] = Desk(day.gateway).request("GET", "agents?agent=coder").last
    expect(detail).to_contain_text(f"Trust {coder['score']} of 1000")
    expect(detail.get_by_role("row", name="Denial")).to_be_visible()

    assert day.gateway.modern("local", day.gateway.config["agents"]["coder"]["api_key"]).call("era").text
    page.goto(f"{console.url}/#/servers/local")
    last = day.gateway.receipts()[-1]
    for shown in (last["manifest"], ", ".join(last["layers"]), str(sdk.SCRIPT)):
        expect(detail).to_contain_text(shown)


def test_servers_are_described_without_their_secrets(serve, office):
    secret = new_key()
    remote = {"url": f"{office.url}?key={secret}", "headers": {"X-Key": secret}}
    local = {**sdk.ON_STDIO, "args": ["-X", f"key={secret}", *sdk.ON_STDIO["args"]], "env": {"KEY": secret}}
    desk = Desk(serve(mcpServers={"office": remote, "local": local}, own_tools={"app": {"tools": {"deploy": {}}}}))
    servers, overview = (desk.request("GET", route) for route in ("servers", "overview"))
    assert [server["name"] for server in servers.last if server["pin"]] == ["local", "office"]
    assert overview.last["servers"] == ["local", "office", "app"]
    assert secret.encode() not in servers.body + overview.body
