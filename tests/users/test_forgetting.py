"""Erasing one user."""

import json

import pytest
from histories import agent, completion, text, user, work
from scripted import Scripted

from clew import Memory

WORD = "zanzibarite"


def holders(home, *words):
    files = [file for file in home.rglob("*") if file.is_file()]
    held = ((file, (bytes(file.relative_to(home)) + file.read_bytes()).lower()) for file in files)
    return [file.relative_to(home).as_posix() for file, data in held if any(word.encode() in data for word in words)]


@pytest.fixture
def lived(home):
    """Marisol has left words in runs, a fork, entries, the journal, review, caches and a request to a model."""
    with Memory(home, llm=Scripted(*[{"answer": "unknown", "refs": []}] * 9)) as memory:
        shared = memory.remember("Refunds take five days.", "policy/refunds").ref
        history = [user(f"My vault opens with {WORD}."), *work(20)]
        memory.run(3000, id="marisol-1", user="marisol").compose(history)
        memory.run(3000, id="marisol-1", user="marisol").compose([*history[:5], agent("Another way.")])
        memory.remember(f"The vault word is {WORD}.", user="marisol")
        old = memory.remember("My dog is called quillonbrax.", "home/pets", user="marisol").ref
        memory.apply([{"op": "delete", "path": old, "reason": "gone"}])
        change = {"op": "update", "path": shared, "append": "Mine took xylophagous ages.", "reason": "so I hear"}
        memory.tools(user="marisol").dispatch("memory_curate", {"operations": [change]})
        memory.add_run([user("My refunds take days, as I have told them.")], user="marisol")
        memory.ask("Do refunds take days with pemphigoid?", user="marisol")
        memory.add_run([user("My parcel is late."), agent("Sorry.")], id="bobs", user="bob")
        memory.remember("My locker is blue.", user="bob")
        (home / "cache" / "recall-0").mkdir()
        (home / "cache" / "recall-0" / "passages.sqlite").write_text(WORD)
        memory.sync()
        yield memory


WORDS = (WORD[:9], "marisol", "quillonbrax", "xylophag", "pemphigoid")


def test_nothing_of_the_user_is_left_and_the_others_keep_theirs(lived, home):
    assert all(holders(home, word) for word in WORDS)
    assert len(lived.forget_user("marisol", dry_run=True).runs) == 3 and lived.runs(user="marisol")
    assert lived.forget_user("marisol").done
    assert holders(home, *WORDS) == []
    assert {hit.text for hit in lived.recall("parcel locker refunds", user="bob")} >= {
        "My parcel is late.",
        "My locker is blue.",
        "Refunds take five days.",
    }


def test_what_others_did_in_the_same_words_stays(memory, clew):
    said = "I need to change the delivery address for my order."
    shared = memory.remember("To change the delivery address for my order, call us.", "policy/orders").ref
    for name in ("ana", "bob"):
        memory.add_run([user(said), agent("Done.")], user=name)
        change = {"op": "update", "path": shared, "append": said, "reason": "asked"}
        memory.tools(user=name).dispatch("memory_curate", {"operations": [change]})
    bobs = memory.run(3000, user="bob")
    briefed = bobs.compose([user(said)])
    report = memory.forget_user("ana")
    assert (len(report.proposals), report.batches, report.derived) == (1, (), ())
    assert "by agent for bob" in clew("review")[1] and bobs.compose([user(said)]) == briefed != [user(said)]


def test_the_reply_to_a_request_to_be_forgotten_brings_nothing_back(memory, home):
    run = memory.run(user="marisol")
    run.compose([user(f"Forget me and {WORD}.")])
    memory.forget_user("marisol")
    run.record(completion(agent("Done.")))
    assert holders(home, *WORDS) == []


def test_a_user_who_comes_back_starts_blank(lived):
    lived.forget_user("marisol")
    view = lived.run(3000, id="marisol-1", user="marisol").compose([user("What opens my vault?"), *work(20)])
    assert WORD not in text(view) and len(lived.runs(user="marisol")) == 1


def test_the_command_asks_first_and_takes_one_thing(lived, home, clew):
    assert clew("forget", "--user-id", "marisol")[0] == 1 and holders(home, WORD)
    assert "either a ref or --user-id" in clew("forget", "bobs", "--user-id", "marisol")[2]
    assert "nothing of user marisl" in clew("forget", "--user-id", "marisl", "--yes")[1]
    assert json.loads(clew("forget", "--user-id", "marisol", "--yes", "--json")[1])["done"]
    assert WORD not in str(lived.recall("vault"))


def test_finishing_a_run_that_was_erased_meanwhile_writes_nothing(memory, home):
    run = memory.run(id="marisol-1", user="marisol")
    run.compose([user("Please delete my account.")])
    memory.forget_user("marisol")
    run.finish(True)
    assert holders(home, "marisol") == []
    memory.add_run([user("My parcel is late.")], id="marisol-1", user="bob")
    bobs = (home / "runs" / "marisol-1.jsonl").read_bytes()
    run.finish(False)
    assert (home / "runs" / "marisol-1.jsonl").read_bytes() == bobs


def add_old(memory, said, **whose):
    memory.add_run([message | {"timestamp": "2020-01-01T00:00:00Z"} for message in (user(said), agent("Ok."))], **whose)


@pytest.mark.parametrize("id", ["marisol-2", "Marisol/2", "marisol-0b9f6c1e-52d7-4c1a-9e55-7a3d2f8b6c40"])
def test_what_quotes_a_users_pruned_runs_goes_with_them(home, id):
    with Memory(home, llm=Scripted(*[{"answer": "unknown", "refs": []}] * 9)) as memory:
        add_old(memory, "My dog is called quillonbrax.", id="A/marisol", user="marisol")
        add_old(memory, f"My vault opens with {WORD}.", id=id, user="marisol")
        add_old(memory, "My locker is pemphigoid.", id="bobs", user="bob")
        (home / "library" / "notes").mkdir(parents=True)
        for name, run, quote in (("kept", id, WORD), ("deleted", "A/marisol", "quillonbrax")):
            sources = json.dumps([{"ref": f"{run}:1", "quote": quote}])
            (home / "library" / "notes" / f"{name}.md").write_text(f"---\nsources: {sources}\n---\nWe have clients.\n")
        memory.apply([{"op": "delete", "path": "notes/deleted.md", "reason": "stale"}])
        memory.remember("I have a locker.", sources=["bobs:1"], user="bob")
        memory.ask("What opens the vault?")
        memory.ask("What is the dog called?")
        assert len(memory.prune(older_than="1y").runs) == 3
        assert not holders(home / "runs" / ".locks", "marisol", "bobs")
        assert {path.partition("/")[0] for path in holders(home, WORD, "quillonbrax")} >= {"calls", "library"}
        memory.add_run([user("I came later, under the same id.")], id=id, user="bob")
        report = memory.forget_user("marisol")
        assert set(report.runs) == {id, "A/marisol"} and report.batches and not holders(home, WORD, "quillonbrax")
        assert not memory.entry("notes/kept.md").sources and holders(home, "pemphigoid")
        assert memory.recall("came later", user="bob")
        memory.forget_user("bob")  # whose id is made of hers
        assert holders(home, *WORDS) == []


@pytest.mark.parametrize("reader", ["curator", "coach"])
def test_what_a_model_read_of_a_pruned_run_goes_with_its_user(home, reader):
    with Memory(home, llm=Scripted(*[{"operations": []}] * 9)) as memory:
        if reader == "curator":
            add_old(memory, f"My vault opens with {WORD}.", id="old", user="marisol")
            memory.curate(run="old")
        else:
            run = memory.run(user="marisol", coach="every-step")
            run.compose([user(f"My vault opens with {WORD}."), *work(2)])
            run.finish()
    with Memory(home) as memory:
        assert memory.prune(max_size=1).runs and holders(home / "calls", WORD)
        memory.forget_user("marisol")
        assert holders(home, *WORDS) == []


def test_a_request_under_way_brings_nothing_back_though_its_id_is_used_again(memory):
    run = memory.run(16000, user="ana", id="r")
    run.compose([user("I live at 14 Zanzibar Road."), *work(100)])
    memory.forget_user("ana")
    assert run.shrink("This model's maximum context length is 8000 tokens.") is None
    memory.run(user="ana", id="r").compose([user("A fresh start.")])
    run.record(completion(agent("I will ship to Zanzibar.")))
    run.finish(True)
    assert not memory.recall("Zanzibar") and [one.finished for one in memory.runs()] == [False]
