import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2
import openai
import pytest
from standin import PATIENCE, Agent, StandIn

CLEW = [sys.executable, "-m", "clew"]
CHAT_AND_REPORT = """
import json, os, urllib.request
body = json.dumps({"messages": [{"role": "user", "content": "Hello."}]}).encode()
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
print(json.dumps(dict(os.environ)))
"""


@pytest.fixture
def provider():
    with StandIn(2000) as standin:
        yield standin


@pytest.fixture
def start(tmp_path):
    """Starts `clew` with a store and an environment of its own."""

    @contextmanager
    def started(*arguments, **variables):
        environment = {"PATH": os.defpath, "CLEW_HOME": str(tmp_path / "store"), "CLEW_ENCODER": "none"} | variables
        # Under a shell's `&`, Ctrl-C is ignored, and a child would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([*CLEW, *arguments], env=environment, cwd=tmp_path, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    return started


@pytest.fixture
def finish(start):
    def finished(*arguments, **variables):
        with start(*arguments, **variables) as process:
            output, errors = process.communicate(timeout=PATIENCE)
        return process.returncode, output, errors

    return finished


def client_of(process):
    url = re.search(r"http://\S+", process.stdout.readline())[0]
    return openai.OpenAI(base_url=url, api_key="dummy", max_retries=0, http_client=httpx2.Client(trust_env=False))


def test_after_a_kill_and_a_restart_the_same_prefix_is_sent(start, provider):
    command = ("serve", "--upstream", provider.url, "--window", "2000", "--port")
    with start(*command, "0") as process:
        agent = Agent(client_of(process))
        while b"<clew-ledger>" not in (provider.chats[-1].body if provider.chats else b""):
            agent.work()
        ref = re.search(r"(\w+):\d+", provider.chats[-1].messages[3]["content"])[1] + ":4"
        agent.history[-3]["content"] += f" Let me see {ref} again."
        agent.work()
        process.kill()
    before = provider.chats[-1].messages
    assert "<clew-note>" in before[-1]["content"]

    with start(*command, str(agent.client.base_url.port)) as process:
        agent.client = client_of(process)
        agent.history[-1]["content"] = agent.history[-2]["content"] = "Empty."
        agent.work()
    assert provider.chats[-1].messages[:-3] == before


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_shadow_mode_reports_when_it_stops_and_so_does_show(start, finish, provider, stop):
    provider.window = 10**6
    with start("serve", "--upstream", provider.url, "--window", "2000", "--port", "0", "--shadow") as process:
        agent = Agent(client_of(process))
        for _ in range(12):
            agent.work()
        process.send_signal(stop)
        report = process.communicate(timeout=PATIENCE)[1]
    assert not any(b"clew-" in chat.body for chat in provider.chats)
    assert re.search(r"12 requests went out unchanged.*\nClew would have sent [\d,]+ \([\d,]+ fewer\), at \d+%", report)
    run, cut = re.search(r"clew show (\S+):(cut1)", report).groups()
    shown = finish("show", run)[1]
    assert "(not sent) cut" in shown and report.strip() in shown
    _, ledger, warning = finish("show", f"{run}:{cut}")
    assert "<clew-ledger>" in ledger and "was not sent" in warning


def test_the_viewer_of_serve_has_an_origin_of_its_own_and_opens_only_with_the_printed_token(start, provider):
    with start("serve", "--upstream", provider.url, "--port", "0") as process:
        client = client_of(process)
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "My gate code is long."}])
        printed = httpx2.URL(re.search(r"http://\S+", process.stdout.readline() + process.stdout.readline())[0])
        documented = f"http://127.0.0.1:{client.base_url.port}/clew/"
        with httpx2.Client(trust_env=False, follow_redirects=True, timeout=PATIENCE) as browser:
            refused = browser.get(documented)
            assert refused.status_code == 401 and refused.url.port == printed.port != client.base_url.port
            assert "gate code" in browser.get(printed).text
            assert "gate code" in browser.get(documented, params=printed.params).text
            assert "cookie" not in browser.get(f"{client.base_url}models").request.headers


def test_ui_opens_a_browser_with_no_token_on_its_command_line(start):
    with start("ui", "--port", "0", "--open", BROWSER="echo %s") as process:
        token = process.stdout.readline().partition("?token=")[2].strip()
        page = Path(process.stdout.readline().strip().removeprefix("file://"))
        assert token not in str(page) and token in page.read_text() and not page.parent.stat().st_mode & 0o077
        process.send_signal(signal.SIGINT)
        process.wait(PATIENCE)
    assert not page.exists()


def test_serve_warns_once_and_stops_quietly_at_ctrl_c(start, provider):
    with start("serve", "--upstream", provider.url, "--port", "0") as process:
        Agent(client_of(process)).work(3)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 130
    assert re.fullmatch(r"clew: the window of m is unknown.*\n", errors)


def test_wrap_points_the_command_at_a_proxy_for_where_it_would_have_gone(finish, provider, tmp_path):
    variables = {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "dummy", "NO_PROXY": "inside.test"}
    status, output, errors = finish(
        "wrap", "--window", "2000", "--", sys.executable, "-c", CHAT_AND_REPORT, **variables
    )

    assert (status, errors) == (0, "")
    seen = json.loads(output)
    assert seen["OPENAI_BASE_URL"] == seen["OPENAI_API_BASE"] != provider.url
    assert (seen["OPENAI_API_KEY"], seen["NO_PROXY"]) == ("dummy", "inside.test,127.0.0.1")
    assert len(provider.chats) == len(list(tmp_path.glob("store/runs/*.jsonl"))) == 1


def test_wrap_passes_on_the_arguments_and_the_exit_status(finish, provider):
    arguments = ["--window", "x", "--help", "-h", "--version", "--", "two words", "", "[1]"]
    program = "import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(7)"
    status, output, _ = finish("wrap", "--upstream", provider.url, "--", sys.executable, "-c", program, *arguments)
    assert (status, json.loads(output)) == (7, arguments)


def test_wrap_leaves_alone_another_providers_address_that_it_cannot_serve(finish, provider):
    host, program = "http://ana:pw@127.0.0.1:1", "import os; print(os.environ['OLLAMA_HOST'])"
    arguments = ["wrap", "--upstream", provider.url, "--", sys.executable, "-c", program]
    status, output, errors = finish(*arguments, OLLAMA_HOST=host, ANTHROPIC_BASE_URL=provider.root)
    assert (status, output.strip()) == (0, host) and "OLLAMA_HOST is left as it is" in errors


def test_wrap_outlasts_ctrl_c_and_passes_on_a_request_to_stop(start, provider):
    program = "import signal; print('ready', flush=True); signal.pause()"
    with start("wrap", "--upstream", provider.url, "--", sys.executable, "-c", program) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        process.terminate()
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("serve", 2, "--upstream"),
        ("serve --upstream 127.0.0.1:{port}", 1, "must be a URL"),
        ("serve --upstream http://me:hunter2@127.0.0.1:{port}", 1, "no password"),
        ("serve --upstream http://127.0.0.1:99999", 1, "must be a URL"),
        ("serve --upstream {url} --window 0", 2, "--window"),
        ("serve --upstream {url} --policy wise", 1, "no policy 'wise'"),
        ("serve --upstream {url} --port 70000", 1, "cannot listen on port 70000"),
        ("serve --upstream {url} --port {port}", 1, "choose another with --port"),
        ("wrap --upstream {url}", 1, "wrap needs a command"),
        ("wrap --upstream {url} --widow 9 -- true", 2, "--widow"),
        ("wrap --upstream {url} -- no-such-program", 127, "cannot run no-such-program"),
    ],
)
def test_a_bad_command_line_gets_one_line(finish, command, status, words):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        returned, output, errors = finish(*command.format(port=port, url=f"http://127.0.0.1:{port}/v1").split())
    assert (returned, output) == (status, "")
    assert re.fullmatch(rf"clew: .*{words}.*\n", errors)
    assert "hunter2" not in errors
