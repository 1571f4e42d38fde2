import httpx2
import pytest

from clew.integrations.proxy.app import Proxy
from clew.window.policy import load_policy

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Remember that keys go to me."}]}


@pytest.fixture(autouse=True)
def entry(memory):
    memory.remember("Staging uses port 5433.", path="infra/db")


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://elsewhere.test"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"},
        {"sec-fetch-site": "same-site"},
    ],
)
def test_another_site_is_shown_nothing(ui, headers):
    answer = ui.get("library", headers=headers)
    assert answer.status_code == 403 and "5433" not in answer.text and "data-key" not in answer.text
    assert "5433" in ui.get("library").text


def test_nothing_is_shown_without_the_token_and_with_it_any_name_will_do(visit, token):
    ui, named = visit(), {"host": "box.test"}
    refused = [ui.get("library"), ui.get("library", headers=named), ui.get("library?token=guess&token=")]
    assert {answer.status_code for answer in [*refused, ui.post("library", data={"token": "guess"})]} == {401}
    assert "5433" in ui.get("library", headers={"authorization": f"Bearer {token}", **named}).text
    shown = ui.post("library", data={"token": token})
    assert "5433" in shown.text and token not in str(ui.cookies) and "5433" in ui.get(shown.url).text


@pytest.mark.parametrize("page", ["search", "from-before-a-restart/search"])
def test_the_token_opens_any_page_and_leaves_the_address_which_alone_opens_nothing(visit, token, page):
    shown = visit().get(page, params={"q": "staging port", "token": token})
    assert "5433" in shown.text and token not in shown.text + str(shown.url)
    assert httpx2.get(shown.url, trust_env=False).status_code == 401


@pytest.mark.parametrize("token", ["", "short"])
def test_listening_beyond_loopback_is_refused_without_a_sound_token(clew, monkeypatch, token):
    monkeypatch.setenv("CLEW_UI_TOKEN", token)
    status, _, errors = clew("ui", "--host", "0.0.0.0", "--port", "99999")  # no port, so nothing can ever listen
    assert status == 1 and "CLEW_UI_TOKEN" in errors


def test_the_proxy_takes_a_web_pages_requests_only_if_it_is_allowed(host, memory, ui):
    async def upstream(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"{}"})

    proxy = Proxy(memory, host(upstream), 2000, load_policy("ranked"), origins=["http://chat.test/"])
    with httpx2.Client(base_url=host(proxy), trust_env=False, follow_redirects=True) as client:

        def status(origin):
            return client.post("/v1/chat/completions", json=CHAT, headers={"origin": origin}).status_code

        assert [status(origin) for origin in ("https://elsewhere.test", "http://localhost:1", "null")] == [403] * 3
        assert "No runs yet" in ui.get("").text
        assert [status(origin) for origin in ("http://chat.test", "app://obsidian.md")] == [200] * 2
        assert "keys go to me" in ui.get("").text
