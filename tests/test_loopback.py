"""Text for a model on this machine never goes to the user's HTTP proxy."""

import subprocess
import sys
from contextlib import suppress

import pytest
from standin import PATIENCE, StandIn

from clew import ClewError, Memory
from clew.hosts import is_this_machine
from clew.store.store import find_store
from clew.workshop.spec.schema import AgentSpec, Oracle, Spec, Task
from clew.workshop.trials.experiment import Experiment
from clew.workshop.trials.trial import Arm

CHAT = """
import json, os, sys, urllib.request
body = json.dumps({"messages": [{"role": "user", "content": "Hello."}]}).encode()
for url in (os.environ["OPENAI_BASE_URL"], *sys.argv[1:]):
    urllib.request.urlopen(url + "/chat/completions", body).read()
"""


@pytest.fixture
def model(monkeypatch):
    """A model on loopback, beside an HTTP proxy that must hear nothing."""
    with StandIn() as model, StandIn() as proxy:
        for name in ("NO_PROXY", "no_proxy", "http_proxy", "all_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTP_PROXY", proxy.root)
        monkeypatch.setenv("ALL_PROXY", proxy.root)
        model.url = model.url.replace("127.0.0.1", "localhost")
        yield model
        assert not proxy.requests


@pytest.mark.parametrize("protocol", ["", "anthropic:"])
def test_clews_own_calls_go_straight_to_the_model(model, home, protocol):
    model.script = lambda _: {"role": "assistant", "content": "No."}
    with Memory(home, llm=f"{protocol}{model.url}#m") as memory, suppress(ClewError):
        memory.curate("Staging uses port 5433.")  # which can make nothing of that answer
    assert model.chats


def test_passages_go_straight_to_the_encoder(model, clew, monkeypatch):
    monkeypatch.setenv("CLEW_ENCODER", f"{model.url}#m")
    clew("remember", "Staging uses port 5433.")
    clew("sync")
    assert any(b"5433" in request.body for request in model.requests)


def test_a_wrapped_command_goes_straight_to_the_proxy_and_that_to_the_model(model):
    wrap = [sys.executable, "-m", "clew", "wrap", "--upstream", model.url, "--window", "2000", "--"]
    subprocess.run([*wrap, sys.executable, "-c", CHAT], check=True, timeout=PATIENCE)
    assert len(model.chats) == 1


def test_a_trials_agent_goes_straight_to_its_proxy_and_to_the_model_behind_it(model, tmp_path):
    agent = AgentSpec(command=["{python}", "-c", CHAT, "{upstream}"], upstream=model.url, model="m", window=2000)
    spec, store = Spec("s", agent=agent, oracle=Oracle("exact"), folder=str(tmp_path)), find_store()
    jobs = Experiment(store, spec).schedule([Task("t", "Go?", answers=["no"])], [Arm("start")])
    Experiment(store, spec, parallel=1).run(jobs)
    assert len(model.chats) == 2


def test_this_machine_is_known_in_every_spelling():
    own = ["localhost", "LocalHost.", "llm.localhost", "127.0.0.2", "127.1", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1"]
    others = ["", "localhost.example", "127.0.0.1.example", "mylocalhost", "192.0.2.1", "2001:db8::1", "é\0"]
    assert list(filter(is_this_machine, own + others)) == own


def test_no_subprocess_of_a_test_can_reach_a_provider(closed_port):
    """It sends nothing: it asks where a request would go, by the rules that the HTTP clients share."""
    code = """
from urllib.parse import urlsplit
from urllib.request import getproxies
from clew.models.llm import ADDRESSES
proxies = getproxies()
print(*{proxies[urlsplit(url).scheme] for url in ADDRESSES.values()}, proxies.get("no"))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [closed_port, "None"]
