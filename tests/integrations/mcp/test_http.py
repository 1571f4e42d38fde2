import httpx2
import pytest
from mcp.client.streamable_http import streamable_http_client

TOKEN = "a-long-enough-secret"
KEEP = ("remember", {"text": "Lunch is at noon.", "path": "a/b/lunch.md"})


def post(url, **headers):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": KEEP[0], "arguments": KEEP[1]}}
    return httpx2.post(url, json=body, headers={"accept": "application/json, text/event-stream", **headers})


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_of_either_revision_writes_and_reads(listen, talk, mode):
    _, shown = talk(KEEP, ("show", {"ref": "a/b/lunch.md"}), to=listen(), mode=mode)
    assert "> Lunch is at noon." in shown.content[0].text


@pytest.mark.parametrize("revision", ["2025-06-18", "2026-07-28"])
def test_a_web_page_can_neither_read_nor_write(listen, home, revision):
    url, version = listen(), {"mcp-protocol-version": revision}
    assert post(url, origin="https://site.example", **version).status_code == 403
    assert post(url, origin="http://localhost:3000", **version).status_code == 403
    assert post(url, origin="null", **version).status_code == 403
    assert post(url.partition("?")[0], host="site.example", **version).status_code == 401
    assert post(url, **{"content-type": "text/plain"}, **version).status_code in (400, 415)
    assert "access-control-allow-origin" not in httpx2.options(url, headers={"origin": "https://site.example"}).headers
    assert not home.exists()
    assert post(url).status_code == 200 and home.exists()


def test_by_default_only_the_printed_token_lets_a_program_in(listen, home):
    url, _, token = listen().partition("?token=")
    assert {post(url).status_code, post(f"{url}?token=").status_code, post(f"{url}?token=é").status_code} == {401}
    assert not home.exists()
    assert post(url, authorization=f"Bearer {token}").status_code == 200


def test_with_a_token_every_request_must_bear_it(listen, talk, home, monkeypatch):
    monkeypatch.setenv("CLEW_MCP_TOKEN", TOKEN)
    url = listen()
    assert {post(url).status_code, post(url, authorization="Bearer wrong").status_code} == {401}
    assert post(url, authorization=f"Bearer {TOKEN}", origin="https://site.example").status_code == 403
    assert not home.exists()
    bearer = httpx2.AsyncClient(headers={"authorization": f"Bearer {TOKEN}", "host": "memory.example"})
    assert not talk(KEEP, to=streamable_http_client(url, http_client=bearer))[0].is_error


@pytest.mark.parametrize("token", ["", "short"])
def test_listening_beyond_loopback_needs_a_token(clew, monkeypatch, token):
    monkeypatch.setenv("CLEW_MCP_TOKEN", token)
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it began to listen"))
    status, _, error = clew("mcp", "--http", "--host", "0.0.0.0")
    assert status == 1 and "$CLEW_MCP_TOKEN" in error


def test_a_port_that_is_taken_is_one_line(listen, clew):
    status, _, error = clew("mcp", "--http", "--port", httpx2.URL(listen()).port)
    assert status == 1 and error.count("\n") == 1 and "--port" in error


def test_a_request_over_four_mebibytes_is_refused(listen):
    headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
    assert httpx2.post(listen(), content=b" " * (4 * 2**20 + 1), headers=headers).status_code == 413
