from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx2
import openai
import pytest
from standin import PATIENCE, StandIn

from clew import Memory
from clew.integrations.proxy.app import Proxy, ProxyLimits, ProxyServer
from clew.store.store import find_store
from clew.window.policy import load_policy


@dataclass
class Served:
    """A running proxy: clients that point at it, and its store."""

    client: openai.OpenAI
    http: httpx2.Client
    home: Path

    def runs(self):
        return sorted(file.stem for file in self.home.glob("runs/*.jsonl"))

    def records(self, kind, run="*"):
        runs = find_store(self.home).runs
        ids = self.runs() if run == "*" else [run]
        return [record for id in ids for record in runs.read(id).records if isinstance(record, kind)]


@pytest.fixture(scope="session")
def closing():
    """A server takes a fifth of a second to stop, so the next test does not wait for it."""
    with ThreadPoolExecutor(8) as pool:
        yield pool


@pytest.fixture
def provider():
    with StandIn() as standin:
        yield standin


@pytest.fixture
def proxy_home(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def serve(provider, proxy_home, closing):
    stack = ExitStack()

    def start(window=2000, *, policy="ranked", upstream=None, key="dummy", shadow=False, **limits):
        memory = stack.enter_context(Memory(proxy_home))
        server = ProxyServer(
            Proxy(
                memory,
                upstream or provider.url,
                window,
                load_policy(policy),
                shadow=shadow,
                limits=ProxyLimits(**limits),
            ),
            0,
        )
        stack.enter_context(server.in_background())
        root = server.url.removesuffix("/v1")
        http = stack.enter_context(httpx2.Client(base_url=root, timeout=PATIENCE, trust_env=False))
        return Served(
            openai.OpenAI(base_url=server.url, api_key=key, max_retries=0, http_client=http), http, proxy_home
        )

    yield start
    closing.submit(stack.close)
