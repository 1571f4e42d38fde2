"""A quick form of benchmarks/load.py, and the proxy's limits."""

import asyncio
import importlib
import json
from pathlib import Path

import pytest
from standin import CHAT, MESSAGES, Agent, Answer

from clew.formats.messages import STEP_LIMIT

ROOT = Path(__file__).parents[3]


def test_agents_that_stream_at_once_on_every_route_are_never_mixed(serve, proxy_home, monkeypatch, caplog):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    load = importlib.import_module("load")
    run = json.loads((ROOT / "examples" / "long-run.json").read_text(encoding="utf-8"))[:20]
    upstream = load.Upstream()

    async def play():
        async with await asyncio.start_server(upstream.serve, "127.0.0.1", 0) as server:
            proxy = serve(2000, upstream=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            crowd = load.Crowd(upstream, proxy.http.base_url.port, [run], agents=8)
            for _ in range(11):
                await crowd.work(seconds=0, pace=0)  # a step each
            return crowd.played

    counts = load.audit(proxy_home, asyncio.run(play()), upstream.faults)
    assert not upstream.faults and not caplog.records
    assert counts["runs"] > 8 and counts["cuts"] >= 8


def test_a_step_over_the_limit_still_reaches_the_model_within_its_window(serve, provider, caplog):
    provider.window = 2000
    agent = Agent(serve(2000).client).work()
    agent.history[-1]["content"] = "a line of output\n" * (STEP_LIMIT // 16)
    agent.work()
    assert f"a step may have {STEP_LIMIT:,}" in caplog.text
    assert not provider.refusals


@pytest.mark.parametrize("depth", [300, 900, 50_000])
def test_deep_nesting_passes_by_untouched(serve, provider, depth):
    deep, proxy = "[" * depth + "]" * depth, serve()
    message, user = f'{{"role": "user", "content": "Hi", "more": {deep}}}', json.dumps({"user_id": deep})
    for route in (CHAT, MESSAGES):
        provider.routes[route] = lambda _: Answer(b"{}")
        body = f'{{"model": "m", "messages": [{message}], "metadata": {user}}}'.encode()
        assert proxy.http.post(route, content=body).status_code == 200
        assert provider.requests[-1].body == body
