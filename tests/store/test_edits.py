"""What a client takes back, what it only trims, and conversations that merely look alike."""

import pytest
from histories import TASK, agent, block, call, completion, exchange, text, user, work
from hypothesis import given
from hypothesis import strategies as st

from clew.store.changes import difference
from clew.store.history import History, Turn
from clew.store.records import Size
from clew.store.step import Step

RULE = "Never touch the payroll tables. My diagnosis is lupus."
OPENING = [*TASK, agent("Tell me more."), user("It is slow."), *work(2), agent("I see.")]
LATER = [user("Draft it."), *work(2, 2), agent("Here is the draft."), user("Good.")]
HELLO = agent("Hello! I am the assistant of Acme. How can I help you with your account today?")
STOCK = agent("Thanks, I have noted that. Is there anything else that I can help you with today?")


@pytest.mark.parametrize("caller", ["one run", "new runs", "an id"])
@pytest.mark.parametrize("after_a_cut", [False, True])
@pytest.mark.parametrize(
    "instead",
    [
        pytest.param([user("Keep it short."), agent("Understood.")], id="edited"),
        pytest.param([user("Keep it"), agent("Understood.")], id="edited again"),
        pytest.param([], id="deleted"),
    ],
)
def test_what_the_client_edited_or_deleted_does_not_come_back(memory, caller, after_a_cut, instead):
    own = memory.run(3000, user="ana")
    start = {"one run": lambda: own, "an id": lambda: memory.run(3000, user="ana", id="r")}.get(
        caller, lambda: memory.run(3000, user="ana")
    )
    later = [*LATER, *work(20 * after_a_cut, 10)]
    assert "payroll" in text(start().compose([*OPENING, user(RULE), agent("Understood."), *later]))
    (id,) = (run.id for run in memory.runs())
    assert memory.recall("lupus")
    history, run = [*OPENING, *instead, *later], start()
    told = text(run.compose([*history, *work(1, 40)]))
    asked = user(f"What is my diagnosis? See {id}:10.")
    told += text(run.compose([*history, *work(20, 40), agent("Done."), asked]))
    told += str(run.check(call("c", command="psql -c 'drop table payroll'")))
    told += text(memory.run(3000, user="ana").compose([user("Hi"), agent("Hello."), asked]))
    told += "".join(memory.tools(run=run).dispatch("memory_read", {"ref": ref}) for ref in (id, f"{id}:10"))
    assert run.id == id and "lupus" not in told and "payroll" not in told
    assert not memory.recall("lupus")


def test_a_first_message_that_is_edited_and_sent_again_does_not_come_back(memory):
    memory.run(3000, id="r").compose([user(f"Plan the rollout of the billing service. {RULE}"), agent("Fine.")])
    task = user("Plan the rollout of the billing service. Never touch the payroll tables.")
    memory.run(3000, id="r").compose([task])
    assert "lupus" not in text(memory.run(3000, id="r").compose([task, *work(20), agent("."), user("My diagnosis?")]))


@pytest.mark.parametrize(
    ("id", "instead"),
    [("c", "Send it to 14 Quince Road, please."), ("c", "Never mind."), (None, "Send it to 14 Quince Lane, please.")],
)
def test_a_message_that_a_user_changes_and_sends_again_takes_what_followed_with_it(memory, id, instead):
    said = [user("Send it to 14 Zanzibar Road, please."), agent("Zanzibar Road it is."), user("Good."), agent("Bye.")]
    memory.run(user="ana", id=id).compose([*OPENING, *said])
    memory.run(user="ana", id=id).compose([*OPENING, user(instead)])
    assert len(memory.runs()) == 1 and not memory.recall("Zanzibar", user="ana")


@pytest.mark.parametrize(("examples", "kept"), [(3, 0), (1, 0), (0, 2), (0, 4)])
def test_turns_that_slide_out_behind_pinned_messages_are_remembered(memory, examples, kept):
    pinned = [TASK[0], *(one for n in range(examples) for one in (user(f"Example {'abc'[n]}?"), agent("Like so.")))]
    chat = []
    for word in (words := [f"parcel{letter}" for letter in "abcdefghij"]):
        chat.append(user(f"Where is {word}?"))
        memory.run(user="ana", id="c").compose([*pinned, *chat[:kept], *chat[kept:][-5:]])
        chat.append(agent(f"It is on its way, as of step {len(chat)}."))
    assert [word for word in words if not memory.recall(word, kind="user")] == []


QUESTIONS = ["kettle", "toaster", "invoice", "peanuts", "harbour", "voltage", "finnish", "student", "repairs", "oslo"]
SUMMARY = "Summary so far: {} things were asked."
ROOM_SAVERS = {
    "first six and last five": lambda chat: [*chat[:6], *chat[6:][-5:]],
    "a summary in the middle": lambda chat: [*chat[:2], user(SUMMARY.format(len(chat))), *chat[2:][-3:]],
    "old messages clipped": lambda chat: [*({**m, "content": m["content"][:5] + "…"} for m in chat[:-3]), *chat[-3:]],
    "old messages cut in front": lambda chat: [
        *({**m, "content": "..." + m["content"][-3:]} for m in chat[:-3]),
        *chat[-3:],
    ],
    "old replies dropped": lambda chat: [*(m for m in chat[:-3] if m["role"] == "user"), *chat[-3:]],
    "the opening and the newest": lambda chat: [*chat[:2], *chat[2:][-1:]],
    "the newest alone": lambda chat: chat[-1:],
}


@pytest.mark.parametrize("shape", ROOM_SAVERS)
def test_however_a_client_saves_room_nothing_is_taken_for_deleted(memory, shape):
    chat = []
    for word in QUESTIONS:
        chat.append(user(f"Please tell me about {word}."))
        run = memory.run(user="ana", id="c")
        run.compose([TASK[0], *ROOM_SAVERS[shape](chat)])
        chat.append(agent(f"Gladly: it is {word[::-1]}."))
        run.record(completion(chat[-1]))
    assert [word for word in QUESTIONS if not memory.recall(word, kind="user")] == []
    assert [word for word in QUESTIONS if not memory.recall(word[::-1], kind="agent")] == []


RESULT = f"{'filler ' * 40}The address is 14 Zanzibar Road. {'padding ' * 40}"
SHORTER = ["[cleared]", f"{RESULT[:100]}... [truncated] ...{RESULT[-200:]}", f"Too large, so it was saved. {'x' * 210}"]


@pytest.mark.parametrize("shorter", SHORTER)
@pytest.mark.parametrize("keeps_question", [False, True])
def test_a_shortened_result_is_remembered_until_its_turn_is_deleted(memory, shorter, keeps_question):
    def send(turn, steps):
        memory.run(user="ana", id="c").compose([*OPENING, *turn, *LATER, *work(steps, 9)])

    question, answer = user("Where do I live?"), agent("On the quince estate.")
    send([question, *exchange("cat me", RESULT), answer], 0)
    send([question, *exchange("cat me", shorter), answer], 1)
    assert memory.recall("Zanzibar")
    send([question] * keeps_question, 2)
    assert not memory.recall("Zanzibar") and not memory.recall("quince")


@pytest.mark.parametrize("instead", ["Never mind...", "Has my payment cleared yet?"])
def test_an_edit_is_no_cut_for_having_dots_in_it(memory, instead):
    for said in (RULE, instead):
        memory.run(id="c").compose([*OPENING, user(said), agent("Understood."), *LATER])
    assert not memory.recall("lupus")


def test_a_deletion_beside_an_edit_brings_back_nothing_of_the_edit(memory):
    tail = [one for word in QUESTIONS[:3] for one in (user(f"Is the {word} zanzibarite?"), agent("It is."))]
    changed = [user("Is the kettle red?"), agent("No.")]
    for said in (tail, changed[:1], [*changed, *LATER], LATER):
        memory.run(user="ana", id="c").compose([*OPENING, *said])
    assert not memory.recall("zanzibarite") and not memory.recall("kettle")


def test_a_first_message_that_is_changed_under_a_conversation_id_is_not_in_the_brief(memory):
    for street in ("14 Zanzibar Road", "9 Quince Lane"):
        run = memory.run(user="ana", conversation="c")
        view = run.compose([user(f"My delivery address is {street}")])
        run.record(completion(agent("Noted.")))
    assert "Zanzibar" not in text(view) and not memory.recall("Zanzibar")


def test_two_turns_that_are_deleted_one_after_the_other_both_stay_away(memory):
    turns = [[user(f"My {thing} is zanzibarite."), agent(f"Noted, your {thing}.")] for thing in ("dog", "cat")]
    for gone in range(3):
        history = [*TASK, agent("Yes?"), *(one for turn in turns[gone:] for one in turn), *LATER]
        memory.run(id="c").compose([*history, *work(gone, 9)])
    assert not memory.recall("zanzibarite")


def test_strangers_whose_messages_differ_only_in_numbers_are_not_one_run(memory):
    memory.run().compose([user("Order 4471 is late."), STOCK])
    memory.run().compose([user("Order 9902 is late."), STOCK, user("Any news?")])
    assert len(memory.runs()) == 2 and memory.recall("4471")


def test_an_edit_that_is_undone_holds_again(memory):
    run = memory.run(3000)
    for said in (RULE, "Keep it short.", RULE):
        view = run.compose([*OPENING, user(said), agent("Understood."), *LATER, *work(20, 10)])
    assert "payroll" in block(view, "ledger") and "Keep it short" not in text(view)


@pytest.mark.parametrize("first", [0, 1, 3], ids=["no task", "the task", "a few more"])
def test_what_a_client_drops_to_save_room_is_remembered(memory, first):
    history = [TASK[1], *work(1), *work(3, 1), agent("So?"), user("Never touch the payroll tables."), *work(30, 4)]
    for end in range(3, len(history) + 1, 2):
        kept = [*history[:first], *history[max(end - 10, first) : end]]
        memory.run(100_000).compose([TASK[0], *kept])
    (run,) = memory.runs()
    assert memory.recall("payroll") and run.steps == len(history) + 1


def test_a_result_that_is_blanked_is_remembered_though_it_came_as_the_users_message(memory):
    run, later = (
        memory.run(),
        [agent("Next I will read the second of the two files, as planned."), user("Observation: " + "x " * 40)],
    )
    run.compose([*TASK, agent("Reading."), user("Observation: the port is 5433, as it has always been"), *later])
    run.compose([*TASK, agent("Reading."), user("Observation: (1 line omitted)"), *later, agent("Done.")])
    assert memory.recall("port 5433") and len(memory.runs()) == 1


@pytest.mark.parametrize("recorded", [False, True])
def test_a_task_with_a_counter_is_one_run_that_tells_no_old_count(memory, recorded):
    history = []
    for left in range(99, 74, -1):
        run = memory.run(3000)
        view = run.compose([TASK[0], user(f"Fix the parser. You must stop within {left} steps."), *history])
        history += (step := work(1, left))
        if recorded:
            run.record(completion(step[0]))
    assert len(memory.runs()) == 2 - recorded  # until it has a reply, it may be another task from one template
    assert block(view, "ledger") and text(view).count("must stop within") == 1


@pytest.mark.parametrize("whose", [{}, {"archive": True}])
@pytest.mark.parametrize(
    "bobs",
    [
        pytest.param([user("Hi"), HELLO, user("I am Bob."), STOCK, user("Where?")], id="the same stock replies"),
        pytest.param([user("I am Bob."), STOCK, user("Where?")], id="the same last reply"),
        pytest.param([STOCK, user("Where?")], id="a short window"),
    ],
)
def test_a_canned_reply_does_not_join_two_conversations(memory, whose, bobs):
    anas, bobs_run = memory.run(**whose), memory.run(**whose)
    anas.compose([user("Hi"), HELLO, user("I am Ana, of Larkspur Lane."), STOCK])
    bobs_run.compose(bobs)
    assert anas.id != bobs_run.id and memory.recall("Larkspur")


@pytest.mark.parametrize("whose", [{}, {"archive": True}])
def test_another_result_of_the_same_call_is_not_taken_for_a_blanked_one(memory, whose):
    for name in ("Ana Larkspur", "Robert Tranter"):
        run = memory.run(**whose)
        run.compose([user("Hi"), *exchange("account", f"holder: {name}"), STOCK, user("Thanks"), agent("Bye")])
    assert "Larkspur" not in memory.tools(run=run).dispatch("memory_search", {"query": "holder", "run": run.id})


def test_tasks_from_one_template_are_runs_of_their_own(memory):
    assert len({memory.add_run([user(f"Close ticket {number}."), *work(2), STOCK]) for number in range(3)}) == 3


@pytest.mark.parametrize("last", [9, 5])
def test_strangers_who_say_the_same_keep_a_run_each(memory, last):
    history, ids = [user("Hi"), HELLO, user("My phone has no service."), *exchange("status"), STOCK, user("No.")], []
    for end in (1, 3, 5, 7):
        runs = [memory.run() for _ in range(6)]
        for run in runs:
            run.compose(history[:end][-last:])
        ids.append([run.id for run in runs])
    assert len(set(ids[0])) == 6 and ids == [ids[0]] * 4


def test_two_trimmed_histories_that_meet_in_the_same_words_take_neither_past(memory):
    common, views = work(6), []
    histories = [
        [user(f"Never call {name} at home."), agent("Fine."), user("Go on."), *common] for name in ("Ana", "Bob")
    ]
    for end in range(3, len(histories[0]) + 1, 2):
        for history in histories[:: 1 if end % 4 == 1 else -1]:
            (run := memory.run()).compose(history[max(end - 6, 0) : end])
            views.append(
                (history[0]["content"], memory.tools(run=run).dispatch("memory_search", {"query": "call home"}))
            )
    assert all(found.count("Never call") == found.count(own) for own, found in views)


@given(*[st.lists(st.sampled_from("abcde"), max_size=12)] * 2)
def test_a_difference_accounts_for_every_step_of_both(old, new):
    path, given = ([Step("", "assistant", (), key) for key in keys] for keys in (old, new))
    found = difference(path, History().extended([Turn(step, Size()) for step in given]), 0)
    gaps = [*found.gaps, found.end]
    assert len(found.same) + sum(len(gap.old) for gap in gaps) == len(old)
    assert len(found.same) + sum(len(gap.new) for gap in gaps) == len(new)
    assert all(list(gap.old) == path[gap.start : gap.start + len(gap.old)] for gap in gaps)
