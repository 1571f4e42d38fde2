import json
import tempfile
from itertools import pairwise

import pytest
from histories import TASK, agent, block, call, exchange, steps, text, tokens, user, views, work
from hypothesis import given, settings
from hypothesis import strategies as st

from clew import Memory, WindowTooSmall


def is_paired(view):
    waiting = set()
    for message in view:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return False
        else:
            waiting = {c["id"] for c in message.get("tool_calls", [])}
    return not waiting


def test_a_history_that_fits_goes_through_unchanged_however_full_the_store(memory):
    for n in range(30):
        memory.run(2000, id=f"old{n}").compose([*TASK, user(f"Staging uses port {5000 + n}."), *work(12)])
    history = [*TASK, *work(3), agent("Done."), user("Which tests cover the staging invoices?")]
    before = json.dumps(history)
    assert json.dumps(memory.run(8000).compose(history)) == before


def test_cuts_are_rare_and_requests_between_them_only_append(memory):
    sent = views(memory.run(4000), [*TASK, *work(100)])
    cuts = sum(later[: len(earlier)] != earlier for earlier, later in pairwise(sent))
    assert 3 <= cuts <= 12


def test_the_callers_messages_are_never_changed(memory):
    history = [*TASK, *exchange("cat big", "line\n" * 9000), *work(20), agent("Done."), user("What was in step big?")]
    before = json.dumps(history)
    views(memory.run(3000), history)
    assert json.dumps(history) == before


def test_a_restart_sends_the_same_prefix(memory, home):
    fact = exchange("ls", "The vault code is kept in the blue binder.")
    history = [
        *TASK,
        *fact,
        *work(20),
        *exchange("cat big", "line\n" * 9000),
        agent("Ok."),
        user("Where is the vault code?"),
    ]
    before = views(memory.run(6000), history)[-1]
    assert "blue binder" in block(before, "note")
    with Memory(home) as restarted:
        assert restarted.run(6000).compose([*history, agent("There."), user("Thanks.")])[:-2] == before


def test_room_is_left_for_tools_and_the_reply(memory):
    tools = [{"type": "function", "function": {"name": "search", "description": "word " * 800}}]
    sent = views(memory.run(4000), [*TASK, *work(30)], tools=tools, reply_tokens=1500)
    assert 1000 < max(map(tokens, sent)) <= 4000 - 1500 - 1000


def test_roles_alternate_around_the_ledger(memory):
    chat = [message for n in range(40) for message in (agent(f"Answer {n}. " * 90), user(f"Question {n}? " * 10))]
    for view in views(memory.run(2000), [*TASK, *chat]):
        assert all(one["role"] != other["role"] for one, other in pairwise(view))


def test_a_task_that_alone_exceeds_the_window_is_a_clear_error_and_is_still_recorded(memory, home):
    run = memory.run(1000, id="r")
    with pytest.raises(WindowTooSmall, match=r"the task alone is about 2,5\d\d tokens, and the window has 875"):
        run.compose([user("word " * 2000)])
    assert len(steps(home, "r")) == 1


def test_a_smaller_window_cuts_again_and_a_larger_one_restores_the_history(memory):
    history = [*TASK, *work(40)]
    memory.run(6000, id="r").compose(history)
    assert tokens(memory.run(1000, id="r").compose(history)) <= 1000
    assert memory.run(100_000, id="r").compose(history) == history


def test_a_view_fed_back_as_the_history_stays_one_bounded_run(memory):
    run, history, ids = memory.run(3000), [*TASK, agent("Ready."), user("Never touch the migrations.")], set()
    for n in range(60):
        history = run.compose(history + work(1, n))
        ids.add(run.id)
        assert tokens(history) <= 3000
    assert len(ids) == 1
    assert text(history).count("Never touch the migrations.") == 1


texts = st.builds(
    lambda words, times: words * times,
    st.sampled_from(["word ", "src/a_b.py:12 x\n", "数据库", "x", "Error: no\n", "Which port? ", "r:3 ", "\n", '"\\']),
    st.sampled_from([0, 1, 20, 200, 3000]),
)
moves = st.one_of(st.tuples(texts, texts), st.tuples(texts, st.lists(st.tuples(texts, texts), min_size=1, max_size=4)))


@settings(max_examples=25)
@given(
    st.lists(moves, max_size=12), st.sampled_from([1500, 4000]), st.sampled_from(["ranked", "gated", "ledger", "none"])
)
def test_any_history_gives_a_valid_request_that_a_retry_repeats(moves, window, policy):
    history = list(TASK)
    with tempfile.TemporaryDirectory() as home, Memory(home) as memory:
        run = memory.run(window, id="r", policy=policy)
        for said, answers in moves:
            if isinstance(answers, str):
                history += [agent(said), user(answers)]
            else:
                ids = [f"c{len(history)}_{i}" for i in range(len(answers))]
                history.append(
                    agent(said) | {"tool_calls": [call(id, x=a) for id, (a, _) in zip(ids, answers, strict=True)]}
                )
                history += [
                    {"role": "tool", "tool_call_id": id, "content": r} for id, (_, r) in zip(ids, answers, strict=True)
                ]
            view = run.compose(history)
            assert view[:2] == TASK
            assert tokens(view) <= window
            assert is_paired(view)
            assert view[-1]["role"] == history[-1]["role"]
            assert all(json.loads(c["function"]["arguments"]) for m in view for c in m.get("tool_calls", []))
            assert run.compose(history) == view


def test_a_burst_of_large_results_does_not_push_the_ledger_out(memory):
    burst = [agent("") | {"tool_calls": [call(id) for id in "abcd"]}]
    burst += [{"role": "tool", "tool_call_id": id, "content": "a long line of output\n" * 400} for id in "abcd"]
    view = memory.run(8000).compose([*TASK, agent("Ready."), user("Never touch prod."), *work(5), *burst])
    assert "Never touch prod." in block(view, "ledger")


def test_the_agents_own_reply_stands_before_the_newest_question(memory):
    history = [*TASK, *work(30), agent("A long answer. " * 100), user("And then?")]
    assert memory.run(3000).compose(history)[-2:] == history[-2:]


@pytest.mark.parametrize("change", [{"window": 6000}, {"policy": "none"}])
def test_a_larger_window_or_another_policy_makes_a_new_cut(memory, change):
    history = [*TASK, *work(60)]
    before = memory.run(2000, id="r").compose(history)
    assert memory.run(**{"window": 2000, "id": "r"} | change).compose(history) != before


def test_a_task_that_leaves_no_room_is_shortened_once_the_agent_has_read_it(memory):
    task = user(
        "Move the shop to the new tax rules.\n" + "\n".join(f"Rule {n}: round item {n} down." for n in range(600))
    )
    history, run = [task, *work(12)], memory.run(2000, id="r")
    view = run.compose(history)
    assert view[0]["content"].startswith("Move the shop") and "r:1" in view[0]["content"]
    assert sum(len(message["content"] or "") for message in view) < 4 * 2000
    assert run.compose([*history, agent("Next."), user("Go on.")])[: len(view)] == view
