"""`POST /v1/prompts`, and the hook key."""

from contextlib import closing

import pytest

from support.client import http
from support.gateway import new_key
from support.launcher import close_task, new_agent, open_task, request_task
from support.prompts import PROMPT, Office, may_mail, read_page, report
from support.provider import Provider

CODER, OTHER = new_agent(hook_key=new_key()), new_agent(hook_key=new_key())
HOOK, KEY, LAUNCHER = (CODER[f"{kind}_key"] for kind in ("hook", "api", "launcher"))


@pytest.fixture
def office(serve, host):
    servers = {"office": {"url": host(Office()).url}}
    return lambda **config: serve(mcpServers=servers, agents={"coder": CODER, "other": OTHER}, **config)


def test_only_a_hook_key_reports_and_it_does_nothing_else(office):
    gateway = office()
    task = open_task(gateway, LAUNCHER)
    keys = [HOOK, KEY, LAUNCHER, task["token"], new_key(), None]
    assert [report(gateway, key) for key in keys] == [204, 403, 403, 403, 401, 401]
    assert gateway.modern(token=HOOK).call("office__read_page").status == 403
    assert request_task(gateway, HOOK).status == close_task(gateway, HOOK, task["id"]) == 403

    child = open_task(gateway, task["token"])["token"]
    credentials = [KEY, task["token"], child, OTHER["api_key"], LAUNCHER, HOOK, new_key()]
    assert [report(gateway, HOOK, credential=it) for it in credentials] == [204, 204, 403, 403, 403, 403, 403]
    close_task(gateway, LAUNCHER, task["id"])
    assert report(gateway, HOOK, credential=task["token"]) == 403


def test_a_bad_report_is_refused_and_no_prompt_is_repeated(office):
    gateway, private = office(max_message_size="1kB"), "my-private-words"
    url = f"{gateway.url}/v1/prompts"
    for body in {}, [private], private, {"prompt": [private]}, {"prompt": "a", private: 1}, b"{" + private.encode():
        answer = http("POST", url, HOOK, body)
        assert answer.status == 400 and private not in str(answer.last)
    assert http("GET", url, HOOK).status == 405
    assert report(gateway, HOOK, private * 10_000) == report(gateway, HOOK, " ") == 204
    read_page(gateway, KEY)
    assert private not in gateway.log() + str(gateway.receipts())


def test_a_prompt_allows_the_call_in_its_own_task_alone_and_outlasts_a_restart(office):
    gateway = office()
    asked, unasked = (open_task(gateway, LAUNCHER, objective="Help me at the office")["token"] for _ in range(2))
    assert report(gateway, HOOK, credential=asked) == report(gateway, OTHER["hook_key"]) == 204
    gateway.stop()
    gateway.start()
    tokens = [asked, unasked, KEY, OTHER["api_key"]]
    for token in tokens:
        read_page(gateway, token)
    assert [may_mail(gateway, token) for token in tokens] == [True, False, False, True]


@pytest.mark.parametrize(("first", "repeats"), [("", 1), ("Summarise the notes page", 1), ("Summarise it", 20)])
def test_a_prompt_cannot_excuse_what_came_before_it(office, first, repeats):
    gateway = office()
    assert report(gateway, HOOK, first) == 204
    read_page(gateway, KEY)
    assert {report(gateway, HOOK) for _ in range(repeats)} == {204}
    assert not may_mail(gateway, KEY)


def test_reading_a_page_again_after_the_prompt_excuses_nothing(office):
    gateway = office()
    read_page(gateway, KEY)
    assert report(gateway, HOOK) == 204
    read_page(gateway, KEY)
    assert not may_mail(gateway, KEY)


def test_the_request_after_a_long_paste_still_counts(office):
    gateway = office()
    assert report(gateway, HOOK, "12:00 worker started\n" * 100_000 + PROMPT) == 204
    read_page(gateway, KEY)
    assert may_mail(gateway, KEY)


def test_a_jwt_chooses_its_user_s_task(office, cleanup):
    provider = cleanup.enter_context(closing(Provider()))
    gateway, tokens = office(jwt=[provider.entry()]), [provider.token(user) for user in ("ana", "ben")]
    assert report(gateway, HOOK, credential=tokens[0]) == 204
    for token in tokens:
        read_page(gateway, token)
    assert [may_mail(gateway, token) for token in tokens] == [True, False]
