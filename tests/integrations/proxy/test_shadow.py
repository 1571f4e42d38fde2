"""In shadow mode, the proxy changes no request, and what it would have added counts as never seen."""

import json

import pytest
from histories import TASK, agent, block, exchange, text, user, views, work

from clew.store.records import Cut, Note, ReminderRecord, Request, Sequel, Usage

FOUND = exchange("cat survey", "The footbridge was closed because inspectors found corroded bearings.")
ASKED = [*TASK, *FOUND, *work(20), agent("Done."), user("Why was the footbridge closed?")]


class NoLedger:
    def rank(self, scene):
        return []


def post(served, messages, **fields):
    body = json.dumps({"model": "m", "messages": messages, **fields}, indent=3).encode()
    return body, served.http.post("/v1/chat/completions", content=body, headers={"content-type": "application/json"})


@pytest.mark.parametrize("stream", [False, True])
def test_the_upstream_gets_the_clients_bytes_and_the_cut_is_recorded_as_not_sent(serve, provider, stream):
    served = serve(policy=NoLedger(), shadow=True)
    body, _ = post(served, ASKED, stream=stream)
    assert provider.chats[-1].body == body
    assert [one.shadow for kind in (Cut, Note, Request) for one in served.records(kind)] == [True] * 3


def test_the_providers_count_is_taken_for_the_whole_history(serve):
    post(served := serve(shadow=True), ASKED)
    usage = served.records(Usage)[0]
    assert usage.size.letters > 0.9 * len(text(ASKED)) and not usage.truncated


@pytest.mark.parametrize("history", [ASKED, [user("A task that cannot fit. " * 2000)]])
def test_a_refusal_is_the_providers_own_and_is_not_retried(serve, provider, history):
    provider.window = 1000
    body, answer = post(serve(shadow=True), history)
    assert [chat.body for chat in provider.chats] == [body]
    assert "maximum context length is 1000" in answer.text


def test_a_run_that_leaves_shadow_mode_is_cut_anew_and_told_what_it_never_saw(memory, records_of):
    memory.run(3000, id="r", policy=NoLedger()).shadow().compose(ASKED)
    view = memory.run(3000, id="r", policy=NoLedger()).compose([*ASKED, *ASKED[-2:]])
    assert "corroded bearings" in block(view[-1:], "note")
    assert [cut.shadow for cut in records_of(Cut)] == [True, False]


def test_a_reminder_that_was_not_sent_gets_no_verdict_then_or_later(memory, records_of):
    failing = [m for n in range(6) for m in exchange("make test", "Error: no rule\nexit code 2", id=f"c{n}")]
    views(memory.run(8000, id="r").shadow(), [*TASK, *failing])
    memory.run(8000, id="r").compose([*TASK, *failing, *work(1)])
    assert {one.shadow for one in records_of(ReminderRecord)} == {True}
    assert not records_of(Sequel)


@pytest.fixture
def records_of(memory):
    return lambda kind: [one for one in memory.store.runs.read("r").records if isinstance(one, kind)]
