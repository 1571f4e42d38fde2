import pytest
from standin import Agent, Answer

from clew.store.records import Cut


def as_llama_cpp(provider):
    provider.routes["/props"] = lambda _: Answer({"default_generation_settings": {"n_ctx": provider.window}})


def as_ollama(provider):
    """It lists a model only once that is loaded, and truncates without a word."""
    models = [{"name": "other:latest", "context_length": 99_000}]

    def load(request):
        models.append({"name": f"{request.fields['model']}:latest", "context_length": provider.window})
        return Answer({"done_reason": "load"})

    provider.truncates = True
    provider.routes |= {"/api/ps": lambda _: Answer({"models": models}), "/api/generate": load}


@pytest.mark.parametrize("server", [as_llama_cpp, as_ollama])
@pytest.mark.parametrize("window", [None, 1500, 8000])
def test_the_loaded_window_is_learnt_and_a_larger_flag_is_warned_of(serve, provider, caplog, server, window):
    provider.window = 2000
    server(provider)
    proxy = serve(window)
    Agent(proxy.client).work(12)

    assert proxy.records(Cut)
    assert [chat.status for chat in provider.chats] == [200] * 12
    warnings = {"--window is 8000, but m is loaded with 2000; using that"} if window == 8000 else set()
    assert set(caplog.messages) == warnings


@pytest.mark.parametrize("answer", [Answer(b"", 404), Answer(b"<html>"), Answer({"error": "no such page"}, 404)])
def test_another_kind_of_server_is_asked_only_once(serve, provider, caplog, answer):
    provider.routes |= dict.fromkeys(["/api/ps", "/props"], lambda _: answer)
    Agent(serve(None, fresh_seconds=0).client).work(3)
    assert len(provider.requests) == len(provider.chats) + 2
    assert "the window of m is unknown" in caplog.text


@pytest.mark.parametrize("body", [b"7", b'{"models": 7}', b'{"models": [{}]}', b'{"default_generation_settings": 1}'])
def test_an_odd_answer_about_the_window_does_not_stop_the_chat(serve, provider, body):
    provider.routes |= dict.fromkeys(["/api/ps", "/props"], lambda _: Answer(body))
    Agent(serve().client).work()
    assert provider.chats[0].status == 200


@pytest.mark.parametrize("status", [401, 503], ids=["wrong key", "still loading"])
def test_a_server_that_could_not_say_is_asked_again(serve, provider, caplog, status):
    provider.window = 2000
    provider.routes["/props"] = lambda _: Answer({"error": {"message": "not now"}}, status)
    proxy = serve(8000)
    Agent(proxy.client).work()
    as_llama_cpp(provider)
    Agent(proxy.client.with_options(api_key="right" if status == 401 else "dummy")).work()
    assert "loaded with 2000" in caplog.text


def test_a_server_restarted_with_another_window_is_noticed(serve, provider, caplog):
    as_llama_cpp(provider)
    agent = Agent(serve(8000, fresh_seconds=0).client).work()
    provider.window = 2000
    agent.work()
    assert "loaded with 2000" in caplog.text


def test_usage_that_shows_a_truncation_is_warned_of_once(serve, provider, caplog):
    provider.window, provider.truncates = 1500, True
    agent = Agent(serve(8000).client).work(4)
    assert not caplog.records
    agent.work(8)
    assert caplog.text.count("seems to have truncated the request") == 1
