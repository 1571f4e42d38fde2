"""What one user's run is told of another's, by each road that memory has."""

import json

import pytest
from histories import agent, block, call, exchange, text, user, work
from scripted import Scripted
from scripted import call as calling
from taught import teach

from clew import ClewError, Memory
from clew.integrations.hooks.responder import Responder

TASK = "I need to change the delivery address for my order."
QUESTION = "What is the gate code at Larkspur Lane?"
ANAS = [user(TASK), agent("To what?"), user("The gate code at Larkspur Lane is 7731."), agent("Done, with code 7731.")]
PEOPLE = {"ana": {"user": "ana"}, "bob": {"user": "bob"}, "nobody": {}, "the owner": {"archive": True}}
# Who is told of a run of whose. `archive=True` says that runs with no user are the owner's.
TOLD = {("ana", "ana"), ("the owner", "the owner"), ("nobody", "the owner")}
everyone = pytest.mark.parametrize("hearer", PEOPLE)
anyone = pytest.mark.parametrize("speaker", ["ana", "nobody", "the owner"])


def speak(memory, speaker, history=ANAS):
    run = memory.run(8000, id="first", **PEOPLE[speaker])
    run.compose(history)
    run.finish(True)


@anyone
@everyone
@pytest.mark.parametrize(
    "history",
    [
        pytest.param([user(TASK)], id="a brief"),
        pytest.param([user("Hi"), agent("Hello."), user(QUESTION)], id="a passage"),
        pytest.param([user("Hi"), agent("Hello."), user("Open first:3")], id="a ref"),
    ],
)
def test_a_window_is_told_only_of_its_own_users_runs(memory, speaker, hearer, history):
    speak(memory, speaker)
    view = memory.run(8000, **PEOPLE[hearer]).compose(history)
    assert ("7731" in text(view)) == ((speaker, hearer) in TOLD)


@anyone
@everyone
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("memory_search", {"query": "gate code"}),
        ("memory_search", {"query": "gate code", "run": "first"}),
        ("memory_search", {"query": "gate code", "kind": "episode"}),
        ("memory_search", {"query": "first:3"}),
        ("memory_read", {"ref": "first"}),
        ("memory_read", {"ref": "first:3#L1"}),
        ("memory_ask", {"question": QUESTION}),
    ],
)
def test_tools_see_what_their_run_sees(memory, speaker, hearer, tool, arguments):
    speak(memory, speaker)
    memory.ask(QUESTION)  # an answer that is cached for the program is no one else's
    run = memory.run(8000, **PEOPLE[hearer])
    run.compose([user("Good morning.")])
    for tools in (memory.tools(run=run, ask=True), memory.tools(**PEOPLE[hearer], ask=True)):
        assert ("7731" in tools.dispatch(tool, arguments)) == ((speaker, hearer) in TOLD)


def test_the_tools_of_a_run_with_no_user_find_its_own_steps_and_not_its_parents_later_ones(memory):
    shared = [user("Read the plans."), *exchange("cat plans", "The launch is in March.")]
    memory.run().compose([*shared, agent("Read."), user("The gate code is 7731.")])
    tools = memory.tools(run=(run := memory.run()))
    run.compose([*shared, agent("I see."), user("The door code is 1188.")])
    parent = memory.runs()[0].id if memory.runs()[0].id != run.id else memory.runs()[1].id
    found = tools.dispatch("memory_search", {"query": "launch, gate code and door code"})
    assert "March" in found and "1188" in found and "7731" not in found
    assert "March" in tools.dispatch("memory_read", {"ref": f"{parent}:3"})
    for ref in (parent, f"{parent}:5"):
        assert tools.dispatch("memory_read", {"ref": ref}).startswith("Error")


def test_a_model_cannot_quote_anothers_step_by_citing_it(memory):
    speak(memory, "ana")
    keep = {"text": "The gate code matters.", "sources": ["first:3"]}
    assert "no step first:3" in memory.tools(user="bob").dispatch("memory_remember", keep)
    assert memory.tools(user="ana").dispatch("memory_remember", keep).startswith("added")


def test_a_model_that_answers_searches_only_what_its_user_may_see(home):
    unknown = {"answer": "unknown", "refs": []}
    looks = [calling("memory_search", query="gate code 7731"), calling("memory_read", ref="first:3")]
    model = Scripted(unknown, *looks, unknown)
    with Memory(home, llm=model) as memory:
        speak(memory, "ana")
        memory.add_run([user("The gate code at Larkspur Lane has changed.")], user="bob")
        assert not memory.ask(QUESTION, user="bob").covered
    assert len(model.prompts) == 4 and "is 7731" not in "".join(model.prompts)


def test_the_programs_own_recall_searches_everyone_and_a_users_only_theirs(memory):
    for name in ("ana", "bob", None):
        memory.add_run([user(f"The parcel of {name} is late.")], id=f"of-{name}", user=name)
    memory.run(id="unnamed").compose([user("My parcel is late.")])
    assert {hit.ref for hit in memory.recall("parcel")} == {"of-ana:1", "of-bob:1", "of-None:1", "unnamed:1"}
    assert [hit.ref for hit in memory.recall("parcel", user="bob")] == ["of-bob:1"]
    assert [run.id for run in memory.runs(user="ana")] == ["of-ana"]
    assert {run.user for run in memory.runs()} == {"ana", "bob", "", "(none)"}


def test_search_by_meaning_keeps_users_apart(home, monkeypatch):
    monkeypatch.setenv("CLEW_ENCODER", "toy_models:Encoder")
    with Memory(home) as memory:
        for name in ("ana", "bob"):
            memory.add_run([user(f"{name} sold the car")], id=name, user=name)
            memory.remember("I sold the car.", "things/cars/sold.md", user=name)
        memory.sync()
        assert {hit.ref for hit in memory.recall("automobile", user="bob")} == {"bob:1", "@bob/things/cars/sold.md"}


def test_what_many_others_say_does_not_drown_a_users_own_words(memory):
    for number in range(40):
        memory.add_run([user(f"The gate code at Larkspur Lane is {number}.")], user=f"other-{number}")
    speak(memory, "ana")
    assert "7731" in text(memory.run(8000, user="ana").compose([user("Hi"), agent("Hello."), user(QUESTION)]))


@anyone
@everyone
def test_the_coach_quotes_only_the_same_users_slips(memory, speaker, hearer):
    for number in range(2):
        slip = exchange("pytest shop/test_cart.py", "Exit code 127\nbash: line 1: pytest: command not found")
        history = [user(f"Task {number}."), *exchange("cat shop/cart.py", "class Cart"), *slip]
        memory.run(**PEOPLE[speaker]).compose([*history, *exchange("bin/check shop/test_cart.py", "3 passed")])
    run = memory.run(**PEOPLE[hearer])
    view = run.compose([user("Fix the shop.")])
    told = f"{text(view)} {run.check(call('c', command='pytest shop/test_cart.py'))}"
    assert ("bin/check" in told) == (speaker == hearer != "nobody")


@everyone
def test_a_lesson_is_the_owners_until_it_is_shared(memory, home, hearer):
    teach(home, "everyones", "a refund is asked for", "Check the order first.")
    ref = teach(home, "own", "a refund is asked for", "Ask Marisol.")
    (home / "local" / ref).parent.mkdir(parents=True)
    (home / "library" / ref).rename(home / "local" / ref)
    told = text(memory.run(8000, dose="full", **PEOPLE[hearer]).compose([user("A refund is asked for.")]))
    assert "Check the order first." in told and ("Marisol" in told) == (hearer == "the owner")


@anyone
def test_only_the_owners_runs_give_the_owner_a_rule_or_a_lesson(memory, home, speaker):
    rule = "From now on, always run the linter before you commit."
    for number in range(3):
        memory.run(**PEOPLE[speaker]).compose([user(f"Task {number}."), *work(1), agent("Done."), user(rule)])
    assert (memory.learn().read > 0) == (speaker == "the owner")
    responder = Responder(home)
    told = responder.answer("claude-code", {"session_id": "s", "hook_event_name": "SessionStart", "source": "startup"})
    responder.close()
    assert ("linter" in json.dumps(told)) == (speaker == "the owner")


@pytest.mark.parametrize("other", [{"user": "bob"}, {}, {"archive": True}])
@pytest.mark.parametrize("name", ["id", "conversation"])
def test_two_users_who_give_the_same_id_get_a_run_each(memory, name, other):
    early = memory.run(3000, **other, **{name: "main"})  # made before the id was taken
    anas = memory.run(3000, user="ana", **{name: "main"})
    anas.compose(ANAS)
    history = [user(TASK), *work(20)]
    assert "7731" not in text(early.compose(history))
    again = memory.run(3000, **other, **{name: "main"})
    again.compose([*history, agent("Done.")])
    assert anas.id != early.id == again.id
    assert [run.steps for run in memory.runs(user="ana")] == [len(ANAS)]


def test_a_number_and_its_spelling_are_one_user(memory):
    assert memory.add_run(ANAS, user=7) == memory.runs(user="7")[0].id


def test_the_id_of_one_of_the_owners_runs_opens_it_to_no_one(memory):
    memory.add_run([*ANAS, user("Never touch the invoices.")], id="1001")
    run = memory.run(3000, id="1001")
    told = str(run.check(call("c", command="rm invoices/a.pdf")))
    told += text(run.compose([user("From now on, always answer in French."), *work(20)]))
    told += memory.tools(run=run).dispatch("memory_search", {"query": "gate code"})
    assert "7731" not in told and "invoices" not in told
    assert [(one.id, one.steps) for one in memory.runs() if not one.user] == [("1001", len(ANAS) + 1)]


def test_a_run_with_no_user_resumes_the_owners_with_its_id_and_its_history(memory):
    memory.add_run([user(TASK), agent("Fine."), user("Never touch the invoices."), *work(3)], id="job")
    run = memory.run(3000, id="job")
    assert "Never touch the invoices." in block(run.compose([user(TASK), *work(20, 2)]), "ledger")


@pytest.mark.parametrize("name", ["", " ana", "a\nb", "x" * 201, True, 1.5])
def test_a_bad_user_is_refused_and_never_taken_for_the_owner(memory, name):
    for attempt in (memory.run, memory.tools, memory.runs, lambda user: memory.recall("words", user=user)):
        with pytest.raises(ClewError, match="cannot be a user"):
            attempt(user=name)


@pytest.mark.parametrize("name", ["(none)", "Ana", "../ana", "ana@example.com", "安娜", "sk-ant-api03-" + "a1B2" * 10])
def test_any_name_is_a_user_of_its_own(memory, home, name):
    for who in (name, "ana"):
        memory.remember(f"My badge is {len(who)}{who == name}.", user=who)
        memory.add_run([user(f"My badge is {who == name}.")], user=who)
    memory.run().compose([user("My badge is lost.")])
    assert [hit.text.endswith("True.") for hit in memory.recall("badge", user=name)] == [True, True]
    assert not any(b"a1B2a1B2" in bytes(file) + file.read_bytes() for file in home.rglob("*") if file.is_file())
