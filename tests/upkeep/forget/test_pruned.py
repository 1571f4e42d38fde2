"""Pruning leaves what quotes a run, and forgetting still reaches that."""

import json

import pytest
from histories import agent, user

from clew import ClewError
from clew.store.refs import alias

LONG = "0b9f6c1e-52d7-4c1a-9e55-7a3d2f8b6c40"


@pytest.fixture
def quoted(memory, secret):
    """Adds an old run, which a note and an entry quote, and prunes it."""

    def prune(id="old"):
        said = [user(secret), agent("Noted."), user("The kettle is descaled on Sundays."), agent("Fine.")]
        memory.add_run([message | {"timestamp": "2020-01-01T00:00:00Z"} for message in said], id=id)
        memory.remember("The vault has a password.", path="home/safe/vault.md", sources=[f"{id}:1"])
        for run, step in (("new", 1), ("other", 3)):
            memory.run(4000, id=run, archive=True).compose([user(f"Please open {id}:{step}")])
        memory.ask("Which word opens the vault?")
        assert [run.id for run in memory.prune(older_than="1y").runs] == [id]

    return prune


@pytest.mark.parametrize(
    ("id", "ref"), [("old", "old"), ("old", "old:1"), ("old", "new:note1"), (LONG, LONG), (LONG, alias(LONG))]
)
def test_what_quotes_a_pruned_run_can_be_forgotten(memory, quoted, holders, home, id, ref):
    quoted(id)
    assert holders()
    assert "new:note1" in memory.forget(ref).derived
    assert not holders() and not memory.entry("home/safe/vault.md").sources
    assert any(b"kettle" in file.read_bytes() for file in home.rglob("other.jsonl")) == (":" in ref)


def test_a_pruned_run_is_reached_in_the_journal_and_in_trials(memory, quoted, holders, home, secret):
    quoted()
    memory.apply([{"op": "delete", "path": "home/safe/vault.md", "reason": "stale"}])
    (trial := home / "workshop/replay/search/trials/a").mkdir(parents=True)
    task = {"id": "old", "data": {"messages": [user("Something that no note quotes.")]}}
    (trial / "trial.json").write_text(json.dumps({"spec": {"tasks": {"reader": "runs"}}, "task": task}))
    memory.forget("old")
    assert not holders() and not trial.exists()
    with pytest.raises(ClewError, match="nothing was forgotten"):
        memory.forget("old")


def test_a_run_is_forgotten_with_the_pruned_one_that_had_its_id(memory, quoted, home):
    quoted()
    memory.add_run([user("A fresh start.")], id="old")
    assert "other:note1" in memory.forget("old").derived
