import json
import subprocess

import pytest
from notes import files, op, statuses, write

PORTS = "infra/database/ports.md"
SHRINK = op("update", PORTS, text="Staging uses port 5433.")


@pytest.fixture(autouse=True)
def ports(memory):
    memory.apply([op("add", PORTS, text="Staging uses port 5433.\nBackups run nightly.")])


def waiting(clew):
    return json.loads(clew("review", "--json")[1])["waiting"]


def test_an_update_that_drops_a_fact_waits_with_its_whole_batch_until_it_is_approved(memory, home, clew):
    before = files(home)
    batch = memory.apply([op("add", "a/b/c.md", text="It is so."), SHRINK])
    assert (statuses(batch), files(home)) == (["waiting", "waiting"], before)
    assert "-Backups run nightly." in clew("review")[1]
    assert clew("review", "approve", batch.id)[0] == 0
    assert (memory.entry(PORTS).text, memory.entry("a/b/c.md").text) == ("Staging uses port 5433.", "It is so.")
    assert waiting(clew) == []
    clew("undo")
    assert files(home) == before


def test_a_models_delete_waits_once_and_can_be_rejected(memory, clew):
    for _ in range(2):
        assert memory.tools().dispatch("memory_curate", {"operations": [op("delete", PORTS)]}).startswith("waiting")
    [proposal] = waiting(clew)
    clew("review", "reject", proposal["id"])
    assert waiting(clew) == [] and memory.entry(PORTS)


@pytest.mark.parametrize("operation", [SHRINK, op("delete", PORTS)])
def test_approval_does_not_cover_what_was_written_since(memory, clew, operation):
    memory.tools().dispatch("memory_curate", {"operations": [operation]})
    [proposal] = waiting(clew)
    memory.apply([op("update", PORTS, append="Restores take an hour.")])
    status, _, errors = clew("review", "approve", proposal["id"])
    assert status == 1 and "review it again" in errors
    assert "Restores" in memory.entry(PORTS).text


def test_a_merge_cannot_be_used_to_delete(memory):
    memory.apply([op("add", "a/b/c.md", text="It is so.")])
    assert statuses(memory.apply([op("merge", PORTS, to="a/b/c.md", text="It is so.")])) == ["waiting"]


def test_git_sees_a_private_entry_only_once_it_is_shared(memory, home, clew):
    def seen():
        subprocess.run(["git", "init", "-q", home], check=True)
        listed = subprocess.run(
            ["git", "ls-files", "-o", "--exclude-standard"], cwd=home, capture_output=True, text=True
        )
        return [name for name in listed.stdout.split() if "infra" not in name and "README" not in name]

    memory.apply([op("add", "team/habits/reviews.md", text="Reviews happen daily.")], private=True)
    memory.apply([SHRINK])
    assert memory.entry("team/habits/reviews.md").private
    assert seen() == []
    assert "team/habits/reviews.md" in clew("review")[1]
    clew("review", "share", "team")
    assert seen() == ["library/team/habits/reviews.md"]
    assert not list((home / "local").rglob("*.md"))


def test_private_material_changes_a_shared_entry_only_through_review(memory):
    assert statuses(memory.apply([op("update", PORTS, append="Web is on 80.")], private=True)) == ["waiting"]


def test_a_pulled_entry_and_a_private_one_of_the_same_name_are_both_kept(memory, home):
    memory.apply([op("add", "a/b/c.md", text="Mine is this.")], private=True)
    write(home, "a/b/c.md", "Theirs is that.")
    assert (memory.entry("a/b/c.md").text, memory.entry("a/b/c-2.md").text) == ("Theirs is that.", "Mine is this.")


@pytest.mark.parametrize("arguments", [("approve", "../../x"), ("reject", "r000000"), ("share", "a/b/c"), ("approve",)])
def test_what_names_nothing_is_refused_in_a_line(clew, arguments):
    status, _, errors = clew("review", *arguments)
    assert (status, errors.count("\n")) == (1, 1)


def test_a_written_private_overview_is_not_hidden_by_a_blank_shared_one(memory):
    memory.apply([op("add", "team/README.md", text="Who we may let go.")], private=True)
    memory.apply([op("add", "team/habits/c.md", text="It is so.")])
    assert memory.entry("team/README.md").text == "Who we may let go."


def test_a_shared_file_is_not_told_where_a_private_entry_went(memory, home):
    memory.apply([op("add", "a/b/plan.md", text="It is so.")], private=True)
    path = write(home, "a/b/c.md", "See [[plan]].")
    memory.apply([op("move", "a/b/plan.md", to="hr/layoffs/bob.md")])
    assert path.read_text() == "See [[plan]]."
