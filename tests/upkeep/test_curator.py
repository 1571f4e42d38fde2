import json

import pytest
from notes import files, statuses, write
from scripted import Scripted

from clew import ClewError, Memory
from clew.upkeep import curator

TEXT = "We chose Postgres for billing because it has row locks. Staging uses port 6000."
DONE = {"operations": []}


def proposes(*operations):
    blank = {"op": "add", "path": "infra/database", "text": "", "replaces": "", "to": "", "reason": "worth keeping"}
    return {"operations": [blank | operation for operation in operations]}


def curate(home, *replies, **material):
    model = Scripted(*replies)
    with Memory(home, llm=model) as memory:
        return memory.curate(**material or {"text": TEXT}), model


def test_the_model_sees_each_result_and_fixes_its_mistake_and_all_is_one_batch(home, memory):
    write(home, "infra/database/ports.md", "Staging uses port 5433.")
    before = files(home)
    fix = {"op": "update", "replaces": "Staging uses port 5433.", "text": "Staging uses port 6000."}
    first = proposes({"text": "Billing uses Postgres because it has row locks."}, fix | {"path": "infra/nowhere.md"})
    batch, model = curate(home, first, proposes(fix | {"path": "infra/database/ports.md"}), DONE)
    assert statuses(batch) == ["added", "updated", "failed"]
    assert "> Staging uses port 5433." in model.prompts[0] and "there is no entry infra/nowhere.md" in model.prompts[1]
    assert memory.entry(batch.written[0]).author == "scripted"
    memory.undo()
    assert files(home) == before


def test_what_is_drawn_from_a_chat_log_is_private(home, memory, tmp_path):
    (log := tmp_path / "monday.txt").write_text(f"User: Set up billing.\n\nAssistant: {TEXT}\n")
    batch, _ = curate(home, proposes({"text": "Staging uses port 6000."}), DONE, file=log)
    assert memory.entry(batch.written[0]).private


def test_what_is_drawn_from_a_run_is_private_and_cites_its_step(home, memory):
    said = ["Set up billing.", "I chose Postgres for billing because it has row locks."]
    run = memory.add_run(
        [{"role": role, "content": text} for role, text in zip(["user", "assistant"], said, strict=True)]
    )
    batch, _ = curate(home, proposes({"text": "Billing uses Postgres for its row locks."}), DONE, run=run)
    entry = memory.entry(batch.written[0])
    assert entry.private and [(source.ref, source.quote) for source in entry.sources] == [(f"{run}:2", said[1])]


def test_a_file_is_cited_by_its_path_in_the_project(home, memory, tmp_path):
    file = write(tmp_path, "choices.txt", TEXT.encode("utf-16"), tree="docs")
    batch, _ = curate(home, proposes({"text": "Staging uses port 6000."}), DONE, file=file)
    assert memory.entry(batch.written[0]).sources[0].ref == "docs/choices.txt"


@pytest.mark.parametrize(
    "replies",
    [
        ["blah blah"] * 9,
        [proposes({"text": "Staging uses port 7777."}), DONE],
        [proposes({"text": "Penguins enjoy long winter holidays."}, {"text": "Yes."}), DONE],
        [proposes({"text": "Staging uses port 6000.", "path": "../../etc"}), DONE],
        [proposes({"text": "Staging uses port 6000."}), TimeoutError("too slow")],
    ],
)
@pytest.mark.fault("false-success")
@pytest.mark.fault("half-done")
def test_nonsense_or_a_failure_midway_changes_nothing_and_is_reported(home, replies):
    batch, _ = curate(home, *replies)
    assert set(statuses(batch)) == {"failed"} and str(batch).endswith("Nothing was written.")
    assert not files(home)


def test_small_talk_is_not_filed_though_the_material_has_it(home):
    said = "Morning! Thanks, that looks good. Talk later."
    assert statuses(curate(home, proposes({"text": said}), DONE, text=said)[0]) == ["failed"]


def test_a_delete_waits_without_holding_up_the_rest(home, clew):
    write(home, "a/b/old.md", "It was so.")
    batch, _ = curate(home, proposes({"op": "delete", "path": "a/b/old.md"}, {"text": "Staging uses port 6000."}), DONE)
    assert statuses(batch) == ["added", "waiting"] and "library/a/b/old.md" in files(home)
    assert len(json.loads(clew("review", "--json")[1])["waiting"]) == 1


def test_a_model_that_never_stops_is_stopped_and_what_was_not_read_is_counted(home):
    endless = [proposes({"text": f"Nothing real number {number}."}) for number in range(200)]
    batch, model = curate(home, *endless, text=f"{TEXT * 40}\n\n" * (curator.MOST_PARTS + 2))
    assert len(model.sent) == curator.MOST_PARTS * curator.ROUNDS
    assert batch.results[-1].detail == "2 of 62 parts were not read"


def test_with_no_model_the_error_names_the_way_without_one(memory):
    with pytest.raises(ClewError, match="remember"):
        memory.curate(TEXT)


def test_a_model_that_writes_shared_entries_is_shown_no_private_one(home, memory):
    memory.remember("Billing on Postgres costs 90000 euros.", "money/secret", private=True)
    _, model = curate(home, DONE)
    assert "90000" not in model.prompts[0] and "money" not in model.prompts[0]


def test_an_add_under_one_service_leaves_anothers_fact_alone(home, memory):
    write(home, "services/billing/api.md", "The request timeout is 30 seconds.")
    said = "The request timeout is 5 seconds."
    batch, _ = curate(home, proposes({"text": said, "path": "services/search"}), DONE, text=f"Search: {said}")
    assert statuses(batch) == ["added"]
