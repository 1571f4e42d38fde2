import gzip
import json
import socket
import threading

import httpx2
import openai
import pytest
from standin import CHAT, MESSAGES, OLLAMA, PATIENCE, RESPONSES, Answer, chunks, event

from clew.store.step import Step

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
REPLY = {"role": "assistant", "content": "Good morning."}
OPENINGS = {  # of a stream, on each route
    CHAT: event({"choices": [{"delta": {"content": "Good"}}]}),
    MESSAGES: event({"type": "message_start", "message": {"role": "assistant"}}),
    RESPONSES: event({"type": "response.created"}),
    OLLAMA: b'{"message": {"content": "Good"}, "done": false}\n',
}


@pytest.mark.parametrize(
    ("method", "target", "body"),
    [
        ("GET", "/v1/models?limit=2&after=a%2Fb&limit=3", b""),
        ("DELETE", "/v1/files/a%2Fb%20c", b""),
        ("POST", "/v1/embeddings", b"\x00\xff not JSON"),
        ("GET", "/api/tags", b""),
        ("GET", f"{CHAT}?limit=1", b""),
        ("POST", f"{CHAT}?api-version=2", json.dumps(HELLO).encode()),
    ],
)
def test_routes_queries_headers_and_bodies_pass_both_ways(serve, provider, caplog, method, target, body):
    headers = [("x-request-id", "r1"), ("set-cookie", "a=1"), ("set-cookie", "b=2")]
    provider.routes[target.partition("?")[0]] = lambda _: Answer(b'{ "choices":[], "odd":1.0 }', 201, headers)
    answer = serve().http.request(method, target, content=body, headers={"X-Vendor": "beta, gamma"})

    request = provider.requests[-1]
    assert (request.method, request.target, request.body) == (method, target, body)
    assert request.headers["x-vendor"] == "beta, gamma"
    assert request.headers["host"] in provider.url
    assert (answer.status_code, answer.content) == (201, b'{ "choices":[], "odd":1.0 }')
    assert set(headers) <= set(answer.headers.multi_items())
    assert not caplog.records


@pytest.mark.parametrize(
    ("base", "arrives_at"),
    [("", CHAT), ("/v1/", CHAT), ("/v1beta/openai?version=2", "/v1beta/openai/chat/completions?version=2")],
)
def test_v1_on_the_proxy_is_the_upstreams_base_url(serve, provider, base, arrives_at):
    serve(upstream=provider.url.removesuffix("/v1") + base).http.post(CHAT, json=HELLO)
    assert provider.requests[-1].target == arrives_at


@pytest.mark.parametrize("status", [307, 400, 401, 429, 503])
@pytest.mark.parametrize("stream", [False, True])
def test_errors_pass_as_they_are_and_are_not_retried(serve, provider, status, stream):
    provider.routes[CHAT] = lambda _: Answer(b"<b>not \xff now</b>", status, [("retry-after", "7")])
    answer = serve().http.post(CHAT, json=HELLO | {"stream": stream})
    assert (answer.status_code, answer.content, answer.headers["retry-after"]) == (status, b"<b>not \xff now</b>", "7")
    assert len(provider.chats) == 1


@pytest.mark.parametrize("route", OPENINGS)
def test_a_429_a_drop_and_a_stall_reach_the_client_as_in_a_direct_call(serve, provider, route):
    opening, heard = OPENINGS[route], threading.Semaphore(0)
    headers = [("content-type", "application/x-ndjson" if route == OLLAMA else "text/event-stream")]

    def dropped(*pieces):
        yield from pieces
        raise ConnectionError

    def stalled():
        yield opening
        yield opening if heard.acquire(timeout=PATIENCE / 4) else b"the client heard nothing during the stall"

    def experience(http):
        fields, body, error = {"input": "Hello."} if route == RESPONSES else HELLO, b"", None
        with http.stream("POST", route, json=fields | {"stream": True}) as answer:
            try:
                for piece in answer.iter_raw():
                    body += piece
                    heard.release()
            except httpx2.HTTPError as raised:
                error = type(raised)
        while heard.acquire(blocking=False):
            pass
        return answer.status_code, dict(answer.headers) | {"x-clew-run": "the one header that is added"}, body, error

    faults = {
        "429": lambda _: Answer({"error": {"message": "slow down"}}, 429, [("retry-after", "7")]),
        "a drop at once": lambda _: Answer(dropped(), headers=headers),
        "a drop within an event": lambda _: Answer(dropped(opening, opening[:9]), headers=headers),
        "a stall": lambda _: Answer(stalled(), headers=headers),
    }
    proxy = serve(peek_seconds=0.05)
    with httpx2.Client(base_url=provider.root, timeout=PATIENCE, trust_env=False) as direct:
        for fault, provider.routes[route] in faults.items():
            assert experience(proxy.http) == experience(direct), fault
    assert len(provider.chats) == 2 * len(faults)
    assert [step.role for step in proxy.records(Step)] == ["user"]


@pytest.mark.parametrize("route", [CHAT, "/v1/embeddings"])
def test_a_compressed_answer_can_still_be_read(serve, provider, route):
    body = json.dumps({"choices": [{"message": REPLY}]}).encode()
    provider.routes[route] = lambda _: Answer(gzip.compress(body), headers=[("content-encoding", "gzip")])
    assert serve().http.post(route, json=HELLO).content == body


@pytest.mark.parametrize("route", ["/api/generate", "/v1/completions"])
def test_chat_on_a_route_with_no_memory_passes_with_a_warning(serve, provider, caplog, route):
    proxy = serve()
    proxy.http.post(route, json=HELLO)
    assert provider.requests[-1].fields == HELLO
    assert f"chat on {route} passes by with no memory" in caplog.text
    assert not proxy.runs()


def test_a_stream_passes_as_it_comes_and_is_recorded_before_the_client_hears_its_end(serve, provider):
    *start, end = map(event, chunks(REPLY))
    heard = threading.Semaphore(0)

    def stream():
        for piece in [b": ping\n\n", *start, end]:
            yield piece
            heard.acquire(timeout=PATIENCE)

    provider.routes[CHAT] = lambda _: Answer(stream())
    proxy = serve()
    with proxy.http.stream("POST", CHAT, json=HELLO | {"stream": True}) as answer:
        pieces = answer.iter_raw()
        for piece in [b": ping\n\n", *start]:
            assert next(pieces) == piece
            heard.release()
        assert next(pieces) == end
        assert proxy.records(Step)[-1].text == "Good morning."
        heard.release()


def test_a_stream_that_the_upstream_drops_is_dropped_and_not_recorded(serve, provider, caplog):
    def stream():
        yield from map(event, list(chunks(REPLY))[:-1])
        raise ConnectionError

    provider.routes[CHAT] = lambda _: Answer(stream())
    proxy = serve()
    with pytest.raises(httpx2.RemoteProtocolError):
        proxy.http.post(CHAT, json=HELLO | {"stream": True})
    assert "the upstream broke off its answer" in caplog.text
    assert [step.role for step in proxy.records(Step)] == ["user"]

    provider.routes[CHAT] = provider.complete
    proxy.http.post(CHAT, json=HELLO | {"stream": True})
    assert [step.role for step in proxy.records(Step)] == ["user", "assistant"]


@pytest.mark.parametrize("begun", [False, True], ids=["before the answer", "during the answer"])
def test_a_client_that_leaves_stops_the_model(serve, provider, begun):
    thinking, hung_up = threading.Event(), threading.Event()

    def think(request):
        yield b": ping\n\n"
        thinking.set()
        if not request.connection.recv(1):
            hung_up.set()

    provider.routes[CHAT] = lambda request: Answer(think(request) if begun else list(think(request)))
    body = json.dumps(HELLO).encode()
    with socket.create_connection(("127.0.0.1", serve().http.base_url.port), PATIENCE) as client:
        client.sendall(b"POST %s HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s" % (CHAT.encode(), len(body), body))
        assert client.recv(1) if begun else thinking.wait(PATIENCE)
    assert hung_up.wait(PATIENCE)


def test_an_upstream_that_is_down_is_named_in_a_502(serve):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        root = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(openai.InternalServerError, match=f"no answer from {root} .* is it running") as raised:
            serve(upstream=root).client.chat.completions.create(**HELLO)
    assert raised.value.status_code == 502


def test_a_request_meant_for_another_host_is_refused(serve, provider):
    assert serve().http.post(CHAT, json=HELLO, headers={"host": "elsewhere.test"}).status_code == 403
    assert not provider.requests


@pytest.mark.parametrize("body", [b" " * 101, iter([b" " * 60] * 2)], ids=["announced", "in pieces"])
def test_a_chat_request_over_the_limit_is_refused(serve, provider, body):
    assert serve(body=100).http.post(CHAT, content=body).status_code == 413
    assert not provider.requests
