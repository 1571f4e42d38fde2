import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import openai
import pytest
from standin import CHAT, TOO_LONG, TOOLS, Agent, Answer, count_tokens, is_paired, too_long

from clew import Memory
from clew.store.records import Cut, Rewrite, Start, Usage
from clew.store.step import Step

HELLO = [{"role": "user", "content": "Hello."}]
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def long_history(turns=40):
    history = [{"role": "user", "content": "Plan the move to the new warehouse."}]
    for i in range(turns):
        history.append({"role": "assistant", "content": f"Shelf {i} is listed. " + "It holds spare parts. " * 10})
        history.append({"role": "user", "content": f"Go on with shelf {i + 1}."})
    return history


class Raising:
    def rank(self, scene):
        raise RuntimeError("no ranking today")


@streamed_or_not
@pytest.mark.fault("bad-cut")
def test_parallel_calls_stay_with_their_results_across_cuts(serve, provider, stream):
    provider.window = 2000
    proxy = serve(2000)
    agent = Agent(proxy.client, stream=stream).work(24)
    taken = [chat for chat in provider.chats if chat.status == 200]

    assert count_tokens(agent.history) > 3 * provider.window
    assert all(is_paired(chat.messages) for chat in provider.chats)
    # A stream that fits is sent as it is, so it reports no usage, and the first guess at its size may be refused.
    assert len(provider.chats) - len(taken) <= stream
    assert all(chat.messages[:2] == agent.history[:2] for chat in provider.chats)
    assert provider.chats[-1].messages[-3:] == agent.history[-6:-3]
    changed = [new for old, new in pairwise(taken) if new.messages[: len(old.messages)] != old.messages]
    assert 2 <= len(changed) == len(proxy.records(Cut)) < 12


@streamed_or_not
def test_a_reply_is_recorded_at_once_and_not_again_when_it_is_resent(serve, stream):
    proxy = serve()
    agent = Agent(proxy.client, stream=stream).work()
    assert [len(step.calls) for step in proxy.records(Step)] == [0, 0, 2]

    agent.work(10)
    assert [step.role for step in proxy.records(Step)] == [message["role"] for message in agent.history[:-2]]
    assert len(proxy.runs()) == 1
    assert not proxy.records(Rewrite)


def test_the_sdks_own_stream_reader_gets_whole_calls_after_a_cut(serve, provider):
    with serve().client.chat.completions.stream(model="m", messages=long_history(), tools=TOOLS) as stream:
        calls = stream.get_final_completion().choices[0].message.tool_calls
    assert [json.loads(call.function.arguments)["path"] for call in calls] == ["src/part_1a.py", "src/part_1b.py"]
    assert len(provider.chats[0].messages) < len(long_history())


@streamed_or_not
@pytest.mark.parametrize("other_runs", [0, 30])
def test_a_history_that_fits_arrives_byte_for_byte(serve, provider, proxy_home, stream, other_runs):
    with Memory(proxy_home) as memory:
        for i in range(other_runs):
            memory.run(1000).compose([{"role": "user", "content": f"Staging uses port {i}."}, *long_history(20)])
    body = (
        '{ "messages":[ {"content":"Which port does staging use? caf\\u00e9 端口 \\ud83d","role":"user","x":null} ],\n'
        f'\t"temperature":1.10, "seed":1e2, "stream":{json.dumps(stream)}, "model":"m" }}\n'
    ).encode()
    assert serve().http.post(CHAT, content=body).status_code == 200
    assert [chat.body for chat in provider.chats] == [body]


def test_unknown_fields_survive_a_cut(serve, provider):
    history = long_history()
    history[-1] |= {"cache_control": {"type": "ephemeral"}, "content": "Go on \ud83d"}
    fields = {"model": "m", "top_k": 4, "vendor": {"seed": 2**70, "名": [None]}}
    serve().http.post(CHAT, content=json.dumps(fields | {"messages": history}))

    (chat,) = provider.chats
    assert chat.fields == fields | {"messages": chat.messages}
    assert len(chat.messages) < len(history)
    assert chat.messages[-1]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_room_is_left_for_the_reply_that_is_asked_for(serve, provider, field):
    history = long_history(16)
    client = serve().client
    client.chat.completions.create(model="m", messages=history)
    client.chat.completions.create(model="m", messages=history, **{field: 1000})
    assert provider.chats[0].messages == history
    assert count_tokens(provider.chats[1].messages) <= 1000


def test_the_key_reaches_the_provider_and_no_file_of_the_store(serve, provider):
    key = "plainwordsthatnomaskwouldcatch"
    proxy = serve(key=key)
    Agent(proxy.client, extra_query={"key": key}, extra_headers={"api-key": key}).work(10)

    assert {request.headers["authorization"] for request in provider.requests} == {f"Bearer {key}"}
    assert proxy.records(Cut)
    assert not [file for file in proxy.home.rglob("*") if file.is_file() and key.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    "options",
    [
        {"extra_headers": {"Session-Id": "tuesday-7"}},
        {"extra_headers": {"x-conversation-id": "tuesday-7"}, "prompt_cache_key": "less-sure"},
        {"metadata": {"thread_id": "tuesday-7"}},
    ],
)
def test_a_clients_own_id_is_kept_and_passed_on(serve, provider, options):
    proxy = serve()
    Agent(proxy.client, **options).work(2)
    assert [start.conversation for start in proxy.records(Start)] == ["tuesday-7"]
    assert "tuesday-7" in f"{provider.chats[-1].headers}{provider.chats[-1].body}"


def test_a_header_names_the_run_and_goes_no_further(serve, provider):
    proxy = serve()
    answer = proxy.http.post(CHAT, json={"messages": HELLO}, headers={"x-clew-run": "monday"})
    assert proxy.runs() == [answer.headers["x-clew-run"]] == ["monday"]
    assert "x-clew-run" not in provider.chats[0].headers


@pytest.mark.parametrize("tasks", [["Mend the parser.", "Mend the printer."], ["Mend it.", "Mend it."]])
@pytest.mark.parametrize("options", [{}, {"prompt_cache_key": "one-for-all"}], ids=["no id", "one id"])
def test_interleaved_runs_are_not_mixed(serve, provider, tasks, options):
    proxy = serve()
    agents = [Agent(proxy.client, task, **options) for task in tasks]
    for _ in range(10):
        for agent in agents:
            agent.work()

    assert len(proxy.runs()) == 2
    for side in (0, 1):
        sent = b"".join(chat.body for chat in provider.chats[side::2]).decode()
        assert "<clew-ledger>" in sent
        assert not [number for number in range(2 - side, 21, 2) if f"part_{number}a" in sent]


def test_agents_at_work_at_once_get_a_run_each(serve):
    proxy = serve()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: Agent(proxy.client, f"Mend bug {i}.", stream=bool(i % 2)).work(8), range(4)))
    assert [len(proxy.records(Step, run)) for run in proxy.runs()] == [2 + 8 * 3 - 2] * 4


def test_usage_is_asked_for_after_a_cut_and_shown_only_to_a_client_that_asked(serve):
    proxy = serve()
    create = proxy.client.chat.completions.create
    unasked = list(create(model="m", messages=long_history(), stream=True))
    assert all(chunk.choices for chunk in unasked)
    assert len(proxy.records(Usage)) == 1

    asked = list(create(model="m", messages=long_history(41), stream=True, stream_options={"include_usage": True}))
    assert asked[-1].usage.prompt_tokens == proxy.records(Usage)[-1].tokens


def test_a_provider_that_refuses_to_report_usage_is_asked_only_once(serve, provider):
    refusal = Answer({"error": {"message": "unknown field: stream_options"}}, 422)
    provider.routes[CHAT] = lambda request: refusal if b"stream_options" in request.body else provider.complete(request)
    client = serve().client
    for turns in (40, 41):
        list(client.chat.completions.create(model="m", messages=long_history(turns), stream=True))
    assert [chat.status for chat in provider.chats] == [422, 200, 200]


@pytest.mark.parametrize("wording", TOO_LONG)
@streamed_or_not
def test_too_long_is_cut_further_and_retried_and_the_limit_is_remembered(serve, provider, wording, stream):
    provider.window, provider.wording = 1500, wording
    Agent(serve(8000).client, stream=stream).work(12)
    statuses = [chat.status for chat in provider.chats]
    assert sorted(statuses) == [200] * 12 + [400]


@pytest.mark.parametrize("wording", TOO_LONG)
def test_too_long_is_retried_only_once(serve, provider, wording):
    error = too_long(wording, 2600, 2000)
    provider.routes[CHAT] = lambda _: Answer(error, 400)
    answer = serve(8000).http.post(CHAT, json={"messages": long_history()})

    assert (answer.status_code, answer.content) == (400, error)
    first, second = provider.chats
    assert len(second.body) < len(first.body)


@pytest.mark.parametrize("window", [2000, None], ids=["window given", "window learnt from the refusal"])
def test_a_task_over_the_window_is_a_clear_error(serve, provider, window):
    provider.window = 2000
    with pytest.raises(openai.BadRequestError, match=r"the task alone is about .* use a larger window") as raised:
        Agent(serve(window).client, "Sort these words. " * 1000).work()
    assert raised.value.code == "context_length_exceeded"
    assert len(provider.chats) == (0 if window else 1)


@pytest.mark.parametrize("window", [2000, None])
@pytest.mark.parametrize("fault", ["store", "policy"])
def test_the_agent_goes_on_when_memory_fails(serve, provider, proxy_home, caplog, fault, window):
    if fault == "store":
        proxy_home.write_text("a file where the folder should be")
    provider.window = 2000
    agent = Agent(serve(window, policy=Raising() if fault == "policy" else "ranked").client).work(12)

    sent = provider.chats[-1].messages
    assert (sent[:2], sent[-3:]) == (agent.history[:2], agent.history[-6:-3])
    assert "memory failed" in caplog.text
    assert ("no ranking today" if fault == "policy" else str(proxy_home)) in caplog.text


def test_without_memory_roles_still_alternate(serve, provider):
    client = serve(policy=Raising()).client
    for padding in range(0, 60, 10):
        history = [*long_history()[:-1], {"role": "user", "content": "Go on. " * padding}]
        client.chat.completions.create(model="m", messages=history)
    assert all(a["role"] != b["role"] for chat in provider.chats for a, b in pairwise(chat.messages))


def test_without_memory_an_oversized_result_is_still_shortened(serve, provider, proxy_home):
    proxy_home.write_text("a file where the folder should be")
    provider.window = 2000
    agent = Agent(serve().client).work()
    agent.history[-1]["content"] = "first line\n" + "a line of the log\n" * 3000 + "last line"
    agent.work()

    sent = provider.chats[-1].messages
    assert is_paired(sent)
    assert sent[-2] == agent.history[3]
    assert sent[-1]["content"].startswith("first line") and sent[-1]["content"].endswith("last line")


def test_without_memory_a_picture_is_not_priced_by_its_bytes(serve, provider, proxy_home):
    proxy_home.write_text("a file where the folder should be")
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "AAAA" * 10_000}}
    history = [*long_history(2)[:-1], {"role": "user", "content": [picture]}]
    serve().client.chat.completions.create(model="m", messages=history)
    assert provider.chats[0].messages == history


def test_a_store_that_breaks_while_the_model_answers_does_not_lose_the_answer(serve, provider, proxy_home, caplog):
    def break_store(_):
        (proxy_home / "runs").rename(proxy_home / "moved")
        (proxy_home / "runs").write_text("not a folder")
        return {"role": "assistant", "content": "Still here."}

    provider.script = break_store
    answer = serve().client.chat.completions.create(model="m", messages=HELLO)
    assert answer.choices[0].message.content == "Still here."
    assert "memory failed" in caplog.text


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b'{"messages": 3}', b'{"messages": []}', b'{"messages": [7, {"content": 1}]}', b"\xff"]
)
def test_a_malformed_request_is_the_providers_to_judge(serve, provider, body):
    provider.routes[CHAT] = lambda _: Answer(b"no good", 422)
    answer = serve().http.post(CHAT, content=body)
    assert (answer.status_code, answer.content) == (422, b"no good")
    assert [chat.body for chat in provider.chats] == [body]
