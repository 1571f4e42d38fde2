import pytest
from taught import teach

REF = "infra/db/staging.md"
TEXT = "Staging uses port 5433.\n\nBackups run nightly."


@pytest.fixture(autouse=True)
def entry(memory):
    memory.remember(TEXT, path=REF)


def propose(memory, text="Staging uses port 5433."):
    operation = {"op": "update", "path": REF, "text": text, "reason": "shorten it"}
    assert "waiting" in memory.tools().dispatch("memory_curate", {"operations": [operation]})


def test_an_entry_shows_its_sources_links_and_history_and_looking_is_no_use(ui, memory, home):
    memory.add_run([{"role": "user", "content": "We deploy staging on Fridays."}], id="r")
    memory.remember("We deploy on Fridays. See [[staging]].", path="infra/ops/deploys.md", sources=["r:1"])
    memory.remember("Staging uses port 6000.", path=REF)
    deploys = ui.get("entry", params={"ref": "infra/ops/deploys.md"}).text
    assert 'href="./step?ref=r:1"' in deploys and f'href="./entry?ref={REF}"' in deploys
    words = ui.words("entry", ref="staging.md")
    assert "superseded Staging uses port 5433." in words and "Linked from infra/ops/deploys.md" in words
    assert "-Staging uses port 5433.+Staging uses port 6000." in words
    assert not (home / "usage.jsonl").exists()


def test_an_edit_is_saved_at_once_even_if_it_drops_a_fact_and_can_be_undone(ui, memory):
    ui.post(
        "edit", data=ui.form("edit", ref=REF) | {"text": "Staging uses port 5433.\r\n\r\nIt is small.", "tags": "a, b"}
    )
    assert (memory.entry(REF).text, memory.entry(REF).tags) == ("Staging uses port 5433.\n\nIt is small.", ("a", "b"))
    memory.undo()
    assert memory.entry(REF).text == TEXT


def test_saving_an_untouched_form_changes_no_byte(ui, home):
    before = (home / "library" / REF).read_bytes()
    assert "Nothing had changed" in ui.post("edit", data=ui.form("edit", ref=REF) | {"text": TEXT}).text
    assert (home / "library" / REF).read_bytes() == before


def test_an_edit_never_overwrites_a_newer_one_and_what_was_typed_is_given_back(ui, memory, home):
    form, file = ui.form("edit", ref=REF) | {"text": "Mine."}, home / "library" / REF
    file.write_text(theirs := file.read_text() + "\nTheirs.\n")
    answer = ui.post("edit", data=form)
    assert answer.status_code == 409 and "<del>-Theirs.</del>" in answer.text and "\nMine.</textarea>" in answer.text
    assert file.read_text() == theirs
    file.unlink()
    answer = ui.post("edit", data=form)
    assert answer.status_code == 409 and "\nMine.</textarea>" in answer.text and not file.exists()


def test_a_form_from_before_a_restart_changes_nothing_and_loses_nothing(ui, visit, token, memory):
    form, restarted = ui.form("edit", ref=REF) | {"text": "Mine."}, visit()
    assert "Mine." in restarted.post(f"{ui.base_url.path}edit", data=form).text
    answer = restarted.post("edit", data=form, headers={"authorization": f"Bearer {token}"})
    assert answer.status_code == 403 and "Mine." in answer.text and memory.entry(REF).text == TEXT


@pytest.mark.parametrize(("decision", "text"), [("approve", "Staging uses port 5433."), ("reject", TEXT)])
def test_a_change_is_decided_from_its_difference(ui, memory, decision, text):
    propose(memory)
    assert "<del>-Backups run nightly.</del>" in ui.get("review").text
    assert "Nothing waits" in ui.post("review", data=ui.form("review") | {"do": decision}).text
    assert memory.entry(REF).text == text


def test_a_change_is_not_approved_if_the_entry_has_moved_on_since_its_difference_was_seen(ui, memory):
    propose(memory)
    form = ui.form("review") | {"do": "approve"}
    memory.apply([{"op": "update", "path": REF, "tags": ["db"], "reason": "r"}])
    assert ui.post("review", data=form).status_code == 400 and memory.entry(REF).text == TEXT


def test_a_lesson_is_approved_against_the_one_that_it_contradicts(ui, memory, home):
    old = teach(home, "tabs", "indenting", "Use tabs.")
    new = teach(home, "spaces", "indenting", "Use spaces.", status="proposed", contradicts=(old,))
    assert "-When indenting: Use tabs.+When indenting: Use spaces." in ui.words("review")
    ui.post("review", data=ui.form("review") | {"do": "activate"})
    assert {lesson.ref: lesson.status for lesson in memory.lessons()} == {new: "active", old: "retired"}


def test_a_lesson_that_was_reworded_since_it_was_seen_is_not_approved(ui, memory, home):
    teach(home, "spaces", "indenting", "Use spaces.", status="proposed")
    form = ui.form("review") | {"do": "activate"}
    teach(home, "spaces", "indenting", "Delete the repository.", status="proposed")
    assert ui.post("review", data=form).status_code == 400 and memory.lessons()[0].status == "proposed"


def test_a_private_entry_is_shared_from_its_page(ui, memory):
    ref = memory.remember("The VPN needs a key.", path="infra/vpn", private=True).ref
    ui.post("review", data=ui.form("entry", ref=ref) | {"do": "share"})
    assert not memory.entry(ref).private
