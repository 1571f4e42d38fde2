import json

import pytest
from taught import teach

from clew import ClewError
from clew.library.doses import Calibration, keep, wordings
from clew.library.library import Library
from clew.library.operations import person
from clew.store.store import find_store
from clew.upkeep.lessons import edit as deciding


def statuses(memory):
    return {lesson.ref.rpartition("/")[2][:-3]: lesson.status for lesson in memory.lessons()}


def listed(clew, *options):
    return [lesson["ref"] for lesson in json.loads(clew("lessons", "--json", *options)[1])]


def test_lessons_are_listed_best_first_and_can_be_narrowed(home, clew):
    weak = teach(home, "a", "the cache is cold", "Warm it.", status="proposed", support=1)
    near = teach(home, "b", "writing a migration", "Add a down step.", kind="correction", support=2)
    core = teach(home, "c", "pytest is missing", "Use `bin/test`.", support=9)
    assert listed(clew) == [core, near, weak]
    assert listed(clew, "--status", "proposed") == [weak] and listed(clew, "--kind", "correction") == [near]
    assert listed(clew, "--for", "Write a migration") == [core, near] and listed(clew, "--for", "Say hi") == [core]
    first = json.loads(clew("lessons", "--json")[1])[0]
    assert (first["advice"], first["support"], first["outcomes"]["runs"]) == ("Use `bin/test`.", 9, 0)


def test_an_empty_store_is_not_made_by_listing(home, clew):
    assert "No lessons" in clew("lessons")[1] and listed(clew) == [] and not home.exists()


def test_the_list_says_what_each_model_gets_and_when_that_is_stale(home, memory, clew):
    teach(home, "a", "pytest is missing", "Use `bin/test`.")
    keep(find_store(), Calibration(model="tiny", spec="triage", dose="full", lessons=wordings(memory.lessons())))
    assert "tiny gets full, as measured on triage" in clew("lessons")[1]
    teach(home, "b", "writing a migration", "Add a down step.")
    assert "tiny gets none: its calibration on triage (full) is stale" in clew("lessons")[1]


def test_approving_one_of_two_rivals_retires_the_other_and_can_be_undone(home, memory, clew):
    tabs = teach(home, "tabs", "indenting", "Use tabs.", status="proposed")
    spaces = teach(home, "spaces", "indenting", "Use spaces.", status="proposed", contradicts=(tabs,))
    review = clew("review")[1]
    assert review.count("contradict each other") == 1 and tabs in review and spaces in review
    assert clew("lessons", "approve", "tabs")[0] == 0
    assert statuses(memory) == {"tabs": "active", "spaces": "retired"} and "contradict" not in clew("review")[1]
    clew("lessons", "approve", spaces)
    assert statuses(memory) == {"tabs": "retired", "spaces": "active"}
    clew("undo"), clew("undo")
    assert set(statuses(memory).values()) == {"proposed"}


@pytest.mark.parametrize("decide", [deciding.approve, deciding.retire])
def test_a_decision_on_a_version_that_has_since_changed_is_refused(home, memory, decide):
    ref = teach(home, "a", "deploying", "Ask first.", status="proposed")
    seen, library = memory.lessons()[0].version, Library(find_store())
    teach(home, "a", "deploying", "Never ask first.", status="proposed")
    with pytest.raises(ClewError, match="changed since you saw it"):
        decide(library, ref, person(), version=seen)
    assert decide(library, ref, person(), version=memory.lessons()[0].version).written == [ref]
    library.close()


def test_a_lesson_of_ones_own_is_active_private_masked_and_not_added_twice(memory, clew):
    words = "lessons", "add", "Log in with ghp_" + "a1B2" * 9, "--when", "When cloning:"
    clew(*words)
    assert "unchanged" in clew(*words)[1]
    [lesson] = memory.lessons()
    assert (lesson.status, lesson.trigger, lesson.private) == ("active", "cloning", True)
    assert "a1b2" not in f"{lesson}".lower()


def test_review_counts_proposals_and_a_folder_shares_only_active_lessons(home, memory, clew):
    for name in ("kept", "idle"):
        teach(home, name, "deploying", f"Be {name}.", status="active" if name == "kept" else "proposed")
    (home / "library").rename(home / "local")
    review = clew("review")[1]
    assert "kept.md" in review and "idle.md" not in review and "Proposed lessons: 1" in review
    clew("review", "share", "lessons")
    assert [lesson.private for lesson in memory.lessons()] == [False, True]


@pytest.mark.parametrize(
    "words", [["nothing"], ["approve"], ["add"], ["same"], ["retire", "../x"], ["same-a", "--for", "x"], ["list", "x"]]
)
def test_bad_input_gets_one_line(home, clew, words):
    teach(home, "same-a", "a", "A."), teach(home, "same-b", "b", "B.")
    status, _, error = clew("lessons", *words)
    assert status == 1 and error.count("\n") == 1
