import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_ai import ToolCallPart
from scripted import Scripted, call
from standin import PATIENCE, TOOLS

from clew.errors import BadOutput, ClewError, ModelUnavailable, OverBudget
from clew.models.calls import read_calls
from clew.models.conversation import read_output
from clew.models.llm import load_llm


@dataclass(frozen=True)
class Port:
    number: int
    refs: list[str] = field(default_factory=list)


def outcomes(store):
    return [record.outcome for record in read_calls(store)]


def test_there_is_no_model_unless_the_environment_or_the_caller_names_one(store, home, monkeypatch):
    home.mkdir()
    (home / "clew.toml").write_text('llm = "http://127.0.0.1:1/v1#m"')
    assert load_llm(store) is None
    monkeypatch.setenv("CLEW_LLM", "http://127.0.0.1:1/v1#m")
    assert load_llm(store).name == "http://127.0.0.1:1/v1#m"
    assert load_llm(store, "none") is None
    with pytest.raises(ModelUnavailable, match="not a language model"):
        load_llm(store, 7)


def test_loading_needs_no_extra_and_a_call_without_it_names_it():
    program = """
import sys
from clew.models.llm import load_llm
from clew.store.store import find_store
llm = load_llm(find_store(), "http://127.0.0.1:1/v1#m")
assert not {"pydantic_ai", "pydantic", "openai", "anthropic", "httpx2"} & set(sys.modules)
sys.modules["pydantic_ai"] = None
llm.complete("test", "", "Hello", str)
"""
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "ModelUnavailable" in errors.splitlines()[-1] and "clew-memory[llm]" in errors.splitlines()[-1]


@pytest.mark.parametrize(
    "reply",
    [
        {"number": 80},
        '```json\n{"number": 80}\n```',
        'It is {"number": "80"}, I think.',
        'In {x}: ```json\n{"number": 80}```',
    ],
)
def test_an_answer_is_read_as_the_dataclass(store, reply):
    model = Scripted(reply)
    assert load_llm(store, model).complete("test", "Be {brief}.", "Which port?", Port) == Port(80)
    assert "Be {brief}." in model.prompts[0] and '"number"' in model.prompts[0]


@given(st.text(alphabet='{}[]":,` jsonumber0-\\\n'))
def test_any_text_is_read_or_refused(text):
    try:
        assert isinstance(read_output(text, Port).number, int)
    except BadOutput as error:
        assert str(error)


def test_the_model_is_told_what_was_wrong_and_tries_again(store):
    def check(port):
        if not port.refs:
            raise ClewError("cite a step")

    model = Scripted({"number": "eighty"}, {"number": 80}, {"number": 80, "refs": ["a:1"]})
    assert load_llm(store, model).complete("test", "", "Which port?", Port, check=check) == Port(80, ["a:1"])
    assert "number: Input should be a valid integer" in model.sent[1][-1]["content"]
    assert "cite a step" in model.sent[2][-1]["content"]
    assert outcomes(store) == ["invalid", "refused", "ok"]


@pytest.mark.parametrize("nonsense", ["", "la la", call("read")])
def test_nonsense_is_given_up_on(store, nonsense):
    model = Scripted(*[nonsense] * 9)
    with pytest.raises(BadOutput, match="no usable answer in 3 tries"):
        load_llm(store, model).complete("test", "", "Which port?", Port)
    assert len(model.sent) == 3


@pytest.mark.parametrize("error", [KeyError("bug"), OverBudget("spent")])
def test_a_check_s_own_trouble_reaches_the_caller_and_the_request_is_still_counted(store, error):
    def check(_):
        raise error

    with pytest.raises(type(error)):
        load_llm(store, Scripted("Hi")).complete("test", "", "Hello", str, check=check)
    assert outcomes(store) == ["refused"]


def test_tools_run_in_order_in_the_caller_s_thread_and_the_model_sees_each_result(store):
    seen = []

    def dispatch(name, arguments):
        seen.append((name, arguments, threading.current_thread()))
        return f"text of {arguments['path']}"

    model = Scripted([call("read", path="a"), call("read", path="b")], {"number": 80})
    assert load_llm(store, model).work("test", "", "Which port?", TOOLS, dispatch, Port) == Port(80)
    assert seen == [("read", {"path": path}, threading.current_thread()) for path in "ab"]
    assert [message["content"] for message in model.sent[1][-2:]] == ["text of a", "text of b"]


@pytest.mark.parametrize(
    ("wanted", "told"),
    [
        (call("erase"), "no tool 'erase'; use one of read"),
        (ToolCallPart("read", '{"path": '), "one JSON object"),
        (ToolCallPart("read", "[1]"), "one JSON object"),
        (call("read"), "give a path"),
    ],
)
def test_a_bad_tool_call_is_answered_with_its_fault(store, wanted, told):
    def dispatch(name, arguments):
        raise ClewError("give a path")

    model = Scripted(wanted, "Sorry.")
    assert load_llm(store, model).work("test", "", "Go", TOOLS, dispatch) == "Sorry."
    assert told in model.sent[1][-1]["content"]


def test_a_loop_ends_with_its_turns_and_runs_no_tool_whose_result_would_go_unseen(store):
    model, ran = Scripted(*(call("read") for _ in range(9))), []
    with pytest.raises(BadOutput, match="after 4 turns"):
        load_llm(store, model).work("test", "", "Go", TOOLS, lambda name, _: ran.append(name) or "ok", turns=4)
    assert (len(model.sent), len(ran)) == (4, 3)


def test_a_call_works_inside_a_running_event_loop(store):
    async def ask():
        return load_llm(store, Scripted("Hi")).complete("test", "", "Hello", str)

    assert asyncio.run(ask()) == "Hi"


def test_threads_share_one_model(store, server):
    server.script = lambda request: {"role": "assistant", "content": request.messages[-1]["content"]}
    llm, prompts = load_llm(store, f"{server.url}#m"), [f"prompt {number}" for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda prompt: llm.complete("test", "", prompt, str), prompts)) == prompts
    assert outcomes(store) == ["ok"] * 8


@pytest.mark.parametrize("own_client", [False, True])
def test_a_caller_s_own_model_serves_one_call_after_another_and_several_at_once(store, server, own_client):
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    options = {"base_url": server.url, "api_key": "dummy"}
    options = {"openai_client": AsyncOpenAI(**options, max_retries=0)} if own_client else options
    llm = load_llm(store, OpenAIChatModel("m", provider=OpenAIProvider(**options)))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: llm.complete("test", "", "Hello", str, seconds=PATIENCE), range(9)))
    assert outcomes(store) == ["ok"] * 9


def test_the_environment_sets_the_time_limit(store, monkeypatch):
    monkeypatch.setenv("CLEW_LLM_SECONDS", "0.1")
    over = threading.Event()
    llm = load_llm(store, Scripted(lambda _: str(over.wait(PATIENCE))))
    with pytest.raises(ModelUnavailable, match=r"did not finish in 0\.1 s"):
        llm.complete("test", "", "Hello", str)
    over.set()


def test_the_deadline_holds_for_a_model_that_blocks(store):
    over = threading.Event()
    llm = load_llm(store, Scripted(lambda _: str(over.wait(PATIENCE))))
    with pytest.raises(ModelUnavailable, match="did not finish"):
        llm.complete("test", "", "Hello", str, seconds=0.2)
    over.set()
