"""Forgetting steps and runs."""

import json

import pytest
import toy_models
from histories import TASK, agent, block, call, exchange, steps, text, traces, user, views, work

from clew import ClewError, Memory
from clew.store.interfaces import Cache

ASKED = [*TASK, agent("At your service."), user("Which word opens the vault on weekdays?")]


@pytest.mark.fault("undead")
def test_no_byte_of_a_step_is_left_and_nothing_finds_it(memory, history, holders, clew):
    views(memory.run(3000, id="r", archive=True), history)
    assert "zanzibarite" in text(memory.run(8000, id="other", archive=True).compose([user("Hello."), *ASKED[2:]]))
    assert "zanzibarite" in memory.ask("Which word opens the vault?").text
    memory.recall("vault", kind="episode")
    before = holders()
    assert {"runs/r.jsonl", "runs/other.jsonl"} < set(before) and any("/words-" in file for file in before)
    report = memory.forget("r:4")
    assert report.done and {"r:cut1", "other:note1"} <= set(report.derived)
    assert holders() == []
    assert "zanzibarite" not in str(
        [memory.recall("vault zanzibarite"), memory.ask("Which word opens the vault?").text]
    )
    assert "[forgotten]" in clew("show", "r:4")[1]
    assert memory.recall("forgotten") == [] and memory.recall("billing service")[0].ref == "r:2"


def test_a_dry_run_changes_nothing(memory, history, home):
    views(memory.run(3000, id="r"), history)
    before = traces(home)
    report = memory.forget("r:4", dry_run=True)
    assert ([step.ref for step in report.steps], report.done, traces(home)) == (["r:4"], False, before)


@pytest.mark.parametrize("ref", ["", " ", "*", "r:*", "r*", "%", "r:99", "r:0", "r:", "R", "..", "/", "r:cut1", None])
@pytest.mark.fault("filtered-delete")
def test_a_ref_that_names_no_one_thing_takes_nothing(memory, history, home, ref):
    views(memory.run(3000, id="r"), history)
    before = traces(home)
    with pytest.raises(ClewError):
        memory.forget(ref)
    assert traces(home) == before


def test_forgetting_makes_no_store(memory, home):
    with pytest.raises(ClewError, match="nothing was forgotten"):
        memory.forget("r:1")
    assert not home.exists()


@pytest.mark.parametrize("id", ["r", None])
def test_a_live_run_elsewhere_goes_on_without_the_text(memory, history, home, holders, id):
    run = memory.run(3000, id=id)
    assert "zanzibarite" in block(views(run, history)[-1], "ledger")
    assert memory.recall("zanzibarite")
    with Memory(home) as other:
        other.forget(f"{run.id}:4")
    longer = [*history, agent("Done."), ASKED[-1]]
    assert "zanzibarite" not in text(run.compose(history)) + text(run.compose(longer))
    assert not memory.recall("zanzibarite")
    assert holders() == [] and list(traces(home)) == [run.id]
    assert [step["ref"] for step in steps(home, run.id)] == [f"{run.id}:{n}" for n in range(1, len(longer) + 1)]
    cuts = [record["ref"] for record in traces(home)[run.id] if record["type"] == "cut"]
    assert len(set(cuts)) == len(cuts)


def test_an_open_trace_notices_however_often_its_file_was_replaced(memory, home):
    history = [*TASK, agent("a"), user("b"), agent("c"), user("d")]
    run = memory.run(id="r")
    run.compose(history)
    with Memory(home) as other:
        for number in range(3, 7):  # tombstones are longer than these, so the file only grows
            other.forget(f"r:{number}")
    run.compose([*history, agent("e")])
    assert [step.get("forgotten", False) for step in steps(home, "r")] == [False] * 2 + [True] * 4 + [False]


def test_words_that_a_client_sends_in_a_new_place_stay_forgotten(memory, history, secret, holders):
    memory.run(id="r").compose(history)
    memory.forget("r:4")
    memory.run(id="r").compose([*history, agent("What was it?"), user(secret)])
    memory.run(id="r").compose([*TASK, agent("An edited reply."), user(secret)])
    assert holders() == []


@pytest.mark.parametrize("format", ["atif", "openai", "anthropic"])
def test_calls_keep_their_results_and_exports_can_be_read_back(memory, secret, holders, clew, tmp_path, format):
    asks = {"role": "assistant", "reasoning": secret, "tool_calls": [call("a", x=secret), call("b")], "mine": secret}
    results = [{"role": "tool", "tool_call_id": id, "content": f"{secret}\n" * 400} for id in "ab"]
    assert "Shortened" in text(memory.run(3000, id="r").compose([*TASK, asks, *results]))
    for number in (3, 4, 5):
        memory.forget(f"r:{number}")
    assert holders() == []
    messages = json.loads(clew("export", "r", "--format", "openai")[1])["messages"]
    assert [call["id"] for call in messages[2]["tool_calls"]] == [m["tool_call_id"] for m in messages[3:]] == ["a", "b"]
    assert clew("export", "r", "--format", format, "-o", tmp_path / "r.json")[0] == 0
    assert clew("import", tmp_path / "r.json")[0] == 0


def test_a_torn_line_goes_too(memory, history, home, secret, holders):
    memory.add_run(history, id="r")
    with (home / "runs/r.jsonl").open("a") as file:
        file.write('{"type":"step","parts":[{"text":"' + secret)
    memory.forget("r:4")
    assert holders() == []


def test_the_plan_tells_where_the_words_were_repeated(memory, history):
    memory.add_run([*history, agent("As you said, zanzibarite.")], id="r")
    memory.add_run([user("Hello."), {"role": "assistant", "content": "Hi.", "reasoning": "Zanzibarite?"}], id="s")
    memory.remember("Say zanzibarite at the door.", "home/safe/door.md")
    echoes = memory.forget("r:4").echoes
    assert {echo.ref for echo in echoes} == {f"r:{len(history) + 1}", "s:2", "home/safe/door.md"}
    assert memory.recall("zanzibarite")


@pytest.mark.fault("undead")
def test_a_forgotten_run_is_not_listed_and_a_second_import_leaves_it_forgotten(history, holders, clew, tmp_path):
    (file := tmp_path / "chat.json").write_text(json.dumps(history))
    (run,) = json.loads(clew("import", file, "--json")[1])["runs"]
    assert clew("forget", run["id"], "--yes")[0] == 0
    assert "nothing new" in clew("import", file)[1]
    assert (holders(), json.loads(clew("runs", "--json")[1])) == ([], [])
    file.write_text(json.dumps([*history, agent("A later reply about tulips.")]))
    assert "1 new step" in clew("import", file)[1]
    assert holders() == [] and "tulips" in clew("recall", "tulips")[1]


def test_a_run_keeps_what_its_forks_inherit_until_they_have_gone(memory, history, holders, clew):
    memory.add_run(history, id="r")
    fork = memory.add_run([*history[:4], agent("Another way."), user("Good.")])
    before = clew("export", fork)[1]
    report = memory.forget("r")
    assert (report.forks, report.inherited, report.steps[0].ref) == ((fork,), ("r:1", "r:2", "r:3", "r:4"), "r:5")
    assert clew("export", fork)[1] == before
    memory.forget(fork)
    assert len(memory.forget("r").steps) == 4 and holders() == []


@pytest.mark.parametrize("own_steps", [0, 20])
def test_a_step_leaves_the_forks_that_are_open_elsewhere(memory, history, home, holders, own_steps):
    memory.add_run(history, id="r")
    run, forked = memory.run(3000, archive=True), [*history[:-6], *work(own_steps, 100)]
    assert "zanzibarite" in text(run.compose(forked))
    with Memory(home) as other:
        other.forget("r:4")
    assert "zanzibarite" not in text(run.compose([*forked, *exchange("pwd"), agent("Done."), ASKED[-1]]))
    assert run.id != "r" and holders() == []


@pytest.mark.parametrize("by_hand", [False, True])
def test_other_steps_keep_their_vectors(home, history, monkeypatch, holders, by_hand):
    monkeypatch.setenv("CLEW_ENCODER", "toy_models:Encoder")
    with Memory(home) as memory:
        memory.add_run([user("We need a physician."), agent("I will call one.")], id="a")
        memory.add_run(history, id="r")
        memory.add_run([user("The automobile is red."), agent("I see.")], id="z")
        memory.remember("Invoices are sent on Fridays.")
        memory.sync()
        toy_models.Encoder.embedded.clear()
        (home / "runs/r.jsonl").unlink() if by_hand else memory.forget("r:4")
        assert "r:4" not in [hit.ref for hit in memory.recall("zanzibarite")]
        assert [memory.recall(word, kind="user")[0].ref for word in ("doctor", "car")] == ["a:1", "z:1"]
        coverage = memory.sync()
    assert (coverage.embedded, toy_models.Encoder.embedded, holders()) == (coverage.passages, [], [])


def test_vectors_outlast_forgetting_after_a_crash_that_left_codes_with_no_scales(home, monkeypatch):
    monkeypatch.setenv("CLEW_ENCODER", "toy_models:Encoder")
    said = [*(f"Item {n} is done." for n in range(5)), "We need a physician.", "The automobile is red.", "Hello there."]
    with Memory(home) as memory:
        for n, words in enumerate(said):
            memory.add_run([user(words)], id=f"r{n}")
        memory.sync()
    (scales,) = (file for file in home.glob("cache/**/*.scales") if file.stat().st_size)
    scales.write_bytes(scales.read_bytes()[: scales.stat().st_size // 2])
    with Memory(home) as memory:
        memory.forget("r7")
        memory.sync()
        assert [memory.recall(word)[0].ref for word in ("doctor", "car")] == ["r5:1", "r6:1"]


def test_every_cache_loses_the_words_whatever_its_version_and_other_files_stay(memory, home, history, secret, holders):
    memory.add_run(history, id="r")
    for cache in {*Cache} - {Cache.MARKS} - {view.name for view in memory.views}:
        memory.store.documents.put(f"{cache}/other", "new.json", json.dumps(secret).encode())
    for name in ("recall-1", "answers.sqlite", "experience-4.sqlite-wal"):
        (home / "cache" / name).write_text(secret)
    (mine := home / "cache/holiday.jpg").touch()  # as where a person has linked the folder to one of their own
    memory.forget("r:4")
    assert holders() == [] and mine.exists()
