"""Each request here goes through a Run of its own with no id, as it does in the proxy."""

import shutil
import tempfile
from pathlib import Path

import pytest
from histories import TASK, agent, block, completion, exchange, steps, text, traces, user, work
from hypothesis import given
from hypothesis import strategies as st

from clew import Memory

LONG = [*TASK, *work(6)]
SUMMARY = "The agent read six parts of the billing service and found nothing to change in any of them so far. " * 2
ACCOUNT = (
    "We read part1, part3, part4 and part5. Each holds the same filler, which ends in consectetur adipiscing elit, "
    "and none of them needs a change. Go on with the parts that are left."
)


@pytest.fixture
def send(memory):
    def send(history, reply=None, **options):
        run = memory.run(100_000, **options)
        run.compose(history)
        if reply:
            run.record(completion(reply))
        return run.id

    return send


def test_a_growing_history_is_one_run(send, home):
    assert len({send(LONG[:end]) for end in range(2, len(LONG) + 1, 2)}) == 1


def test_a_retry_keeps_both_replies_and_goes_on_from_the_one_taken_up(send, home):
    ids = {send(LONG, agent("First try.")), send(LONG, agent("Second try."))}
    ids.add(send([*LONG, agent("First try."), user("Go on.")]))
    (id,) = ids
    assert [step["parts"][0]["text"] for step in steps(home, id)[len(LONG) :]] == [
        "First try.",
        "Second try.",
        "Go on.",
    ]


def test_a_look_back_records_nothing(send, home):
    id = send(LONG)
    assert send(LONG[:6]) == id
    assert traces(home).keys() == {id}
    assert len(steps(home, id)) == len(LONG)


def test_a_fork_names_its_parent_step_and_holds_only_its_own_steps(send, home):
    trunk = send(LONG)
    branch = [*LONG[:6], *exchange("git status", "clean")]
    fork = send(branch)
    assert traces(home)[fork][0]["parent"] == f"{trunk}:6"
    assert [step["ref"] for step in steps(home, fork)] == [f"{fork}:1", f"{fork}:2"]
    assert (send([*LONG, *work(1, 6)]), send([*branch, *work(1, 7)])) == (trunk, fork)


def test_a_fork_of_a_fork_remembers_its_grandparent(memory, send):
    trunk = [*TASK, *exchange("ls", "", "The ledger tables are partitioned by month."), *work(20)]
    id = send([*trunk, *work(2, 20)])
    send([*trunk, *work(3, 30)])
    view = memory.run(3000).compose([*trunk, *work(1, 30), *work(1, 40)])
    assert f"[{id}:3] The ledger tables are partitioned by month." in view[3]["content"]


def test_the_same_task_begun_again_is_a_new_run(send):
    assert send(LONG) != send(TASK)


def test_another_task_with_the_same_first_steps_is_another_run(send):
    assert send([*TASK, *work(2)]) != send([TASK[0], user("Write the changelog."), *work(2)])


@pytest.mark.parametrize(
    ("rewritten", "new_steps"),
    [
        pytest.param([TASK[0], user("Here is what happened."), *LONG[-4:]], 1, id="summary and tail"),
        pytest.param([*TASK, *LONG[-4:]], 0, id="sliding window"),
        pytest.param([*TASK, user(ACCOUNT)], 1, id="task and summary"),
        pytest.param([*LONG[:3], LONG[3] | {"content": "[omitted]"}, *LONG[4:]], 1, id="old result blanked"),
        pytest.param([{"role": "system", "content": "It is noon."}, *LONG[1:]], 1, id="system prompt changed"),
    ],
)
def test_a_clients_own_compaction_continues_the_run(send, home, rewritten, new_steps):
    id = send(LONG)
    assert send([*rewritten, *work(1, 6)]) == id
    assert send([*rewritten, *work(2, 6)]) == id
    assert len(steps(home, id)) == len(LONG) + new_steps + 4


def test_a_history_that_is_only_the_models_summary_continues_the_run(send):
    id = send([*LONG, user("Summarise the work.")], agent(SUMMARY))
    assert send([TASK[0], user(f"A summary of the earlier conversation:\n{SUMMARY}")]) == id


def test_what_a_client_compacted_away_is_still_in_the_ledger(memory):
    run = memory.run(3000, id="r")
    run.compose([*TASK, agent("Fine."), user("Never touch the migrations."), *work(3)])
    view = run.compose([TASK[0], user("Carry on with the billing service."), *work(20, 3)])
    assert "[r:4] User: Never touch the migrations." in view[3]["content"]


def test_a_remark_added_to_the_end_of_each_request_does_not_fork_the_run(send):
    assert len({send([*LONG[:end], user(f"{end} steps used.")]) for end in range(4, len(LONG), 2)}) == 1


def test_a_phrase_repeated_after_a_compaction_is_recorded_again(send, home):
    id = send([*LONG[:6], user("continue"), *LONG[6:]])
    send([*TASK, *LONG[-2:], user("continue")])
    assert [step["parts"][0].get("text") for step in steps(home, id)].count("continue") == 2


def test_a_clients_id_is_kept_and_a_later_import_joins_its_run(memory, send, home):
    id = send(LONG[:6], conversation="c-42")
    assert traces(home)[id][0]["conversation"] == "c-42"
    assert memory.add_run(LONG, id="c-42") == id
    assert len(steps(home, id)) == len(LONG)


def test_equal_histories_under_different_client_ids_stay_apart(send):
    assert send(LONG, conversation="one") != send(LONG, conversation="two")


def test_a_side_call_under_the_same_client_id_is_its_own_run(send):
    side_call = [{"role": "system", "content": "Write a title."}, user("A summary of billing work.")]
    assert send(LONG, conversation="c") != send(side_call, conversation="c")


@pytest.mark.parametrize("cache", ["kept", "deleted", "corrupt"])
def test_a_run_is_recognised_after_a_restart(memory, send, home, cache):
    id = send(LONG)
    memory.close()
    if cache == "deleted":
        shutil.rmtree(home / "cache")
    elif cache == "corrupt":
        next(home.glob("cache/runs-*.sqlite")).write_bytes(b"not a database" * 100)
    with Memory(home) as reopened:
        (run := reopened.run()).compose([*LONG, *work(1, 6)])
        assert run.id == id


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from(["next", "next", "retry", "restart"])), max_size=25))
def test_interleaved_runs_are_kept_apart_through_retries_and_restarts(moves):
    histories = [[TASK[0], user(f"Task number {n}.")] for n in range(3)]
    ids = {}
    with tempfile.TemporaryDirectory() as home:
        memory = Memory(home)
        for n, move in moves:
            if move == "restart":
                memory.close()
                memory = Memory(home)
            if move != "retry":
                histories[n] += work(1, len(histories[n]))
            run = memory.run(100_000, archive=True)
            run.compose(histories[n])
            assert ids.setdefault(n, run.id) == run.id
        memory.close()
        assert {n: len(steps(Path(home), id)) for n, id in ids.items()} == {n: len(histories[n]) for n in ids}


FRENCH = [*TASK, *work(3), agent("Fine."), user("Always answer in French."), *work(6, 3)]
UNRELATED = (
    "Write a summary of this paper about glaciers. It measures seasonal melting in Patagonia with satellite "
    "photographs, and compares the findings with historical expeditions and their weather diaries."
)


@pytest.mark.parametrize(
    "other",
    [
        pytest.param([*FRENCH[:9], user("What have you done so far?")], id="a question"),
        pytest.param([*FRENCH[:9], user(ACCOUNT)], id="a long ask on the same matters"),
        pytest.param([*TASK, *exchange("ls", "", f"Summary of my plan: {ACCOUNT}")], id="a plan"),
        pytest.param([TASK[0], user("Write a summary of this paper.")], id="a short task"),
        pytest.param([TASK[0], user(UNRELATED)], id="a long task"),
    ],
)
def test_what_only_sounds_like_a_summary_does_not_continue_the_run(send, other):
    assert send(FRENCH, conversation="c") != send(other, conversation="c")


def test_a_summary_is_known_by_what_it_tells_without_the_word(send):
    assert send(LONG, conversation="c") == send([TASK[0], user(ACCOUNT)], conversation="c")


def test_a_judge_that_is_shown_the_last_reply_is_another_run(send):
    assert send(LONG, agent(SUMMARY)) != send([user(f"Grade this answer: {SUMMARY}")])


@pytest.mark.parametrize("opening", [[], [agent("Hello."), agent("I will begin.")]])
def test_a_first_user_message_that_comes_late_is_not_part_of_the_task(memory, opening):
    history = [TASK[0], *opening, *work(40), agent("Done?"), user("Keep going.")]
    view = memory.run(3000).compose(history)
    assert (view[0], view[-1]) == (history[0], history[-1])
    assert len(view) < 20


def test_a_system_prompt_that_tells_the_time_leaves_one_run(send, home):
    chat = []
    for n in range(5):
        chat.append(user(f"Question {n}"))
        id = send([{"role": "system", "content": f"You are a clerk. It is 10:0{n}."}, *chat])
        chat.append(agent(f"Answer {n}, which is long enough to be told from the replies of other runs."))
    assert traces(home).keys() == {id}
    assert len(steps(home, id)) == 5 + 5 + 4


def test_another_agent_with_the_same_task_does_not_take_over_an_unanswered_run(send):
    assert send(TASK) != send([{"role": "system", "content": "Review code harshly."}, *LONG[1:4]])


@pytest.mark.parametrize("recorded", [False, True])
def test_passing_remarks_are_neither_asks_nor_recalled(memory, home, recorded):
    history, run = [*TASK, agent("Fine."), user("Never touch the migrations."), *work(25)], memory.run(3000)
    for end in range(4, len(history), 2):
        view = run.compose([*history[:end], user(f"Always mind the budget: {end} credits are spent.")])
        assert text(view).count("credits") == 1
        if recorded:
            run.record(completion(history[end]))
    assert "Never touch the migrations." in block(view, "ledger")
    assert len(traces(home)) == 1


@pytest.mark.parametrize("recorded", [False, True])
def test_a_withdrawn_prefill_does_not_come_back(memory, home, recorded):
    history, run = [*TASK, *work(20)], memory.run(3000)
    run.compose([*history, agent("I decided to drop the customers table for good.")])
    if recorded:
        run.record(completion(agent("It is gone.")))
    view = run.compose([*history, *work(20, 20), agent("Done."), user("What about the customers table?")])
    assert "drop the customers" not in text(view)
    assert len(traces(home)) == 1


@pytest.mark.parametrize("summary", [[], [user(ACCOUNT)]], ids=["without the summary", "with it"])
@pytest.mark.parametrize(("kept", "later"), [(LONG[-2:], work(2, 6)), ([], work(2, 6)), ([], [])])
def test_importing_a_whole_transcript_adds_nothing_that_was_compacted_away(memory, send, home, summary, kept, later):
    id = send(LONG, conversation="c")
    send([*TASK, user(ACCOUNT), *kept, *later], conversation="c")
    for _ in range(2):
        assert memory.add_run([*LONG, *summary, *later, agent("Done.")], id="c") == id
        assert len(steps(home, id)) == len(LONG) + 1 + len(later) + 1


def test_a_run_does_not_jump_to_another_whose_last_call_it_happens_to_repeat(send):
    send([*TASK, *work(3)])
    own = [user("Write the changelog."), *work(4)]
    assert len({send(own[:end]) for end in range(1, len(own) + 1, 2)}) == 1
