import json

from histories import TASK, agent


def test_recall_prints_hits_for_a_person_and_as_json(memory, clew):
    memory.add_run([*TASK, agent("We dropped the retry wrapper \x1b[2J.")], id="r")
    assert clew("recall", "retry", "wrapper")[1].startswith("r:3  agent")
    assert "\x1b" not in clew("recall", "retry")[1]
    (hit,) = json.loads(clew("recall", "retry wrapper", "-k", 1, "--json")[1])
    assert hit.keys() >= {"ref", "text", "score"}


def test_an_empty_store_finds_nothing_and_is_not_created(clew, home):
    assert "Nothing found" in clew("recall", "anything")[1]
    assert not home.exists()


def test_sync_reports_coverage(memory, clew, monkeypatch):
    memory.add_run(TASK)
    assert "2 passages can be found by words, and 0 (0%) by meaning" in clew("sync")[1]
    monkeypatch.setenv("CLEW_ENCODER", "toy_models:Encoder")
    assert json.loads(clew("sync", "--json")[1]) == {"passages": 2, "embedded": 2}
