from histories import agent, user

from clew.library.entry import Citation
from clew.library.lessons import Lesson
from clew.library.library import Library
from clew.store.store import find_store
from clew.upkeep.lessons.edit import LEARNER, save

SAID = {"a": "Never deploy to zebra on Fridays.", "b": "Never deploy on Fridays.", "c": "Never deploy on Fridays!"}


def learnt(memory, runs, cited):
    for run in runs:
        memory.add_run([user(f"Task {run}"), agent("Deploying."), user(SAID[run]), agent("Sorry.")], id=run)
    sources = tuple(Citation(f"{run}:3", SAID[run]) for run in cited)
    facts = {"support": len(runs), "runs": tuple(runs), "sources": sources, "subject": SAID["a"]}
    library = Library(find_store())
    with library.drafting(LEARNER) as draft:
        result = save(draft, Lesson(kind="correction", status="active", advice=SAID["a"], **facts))
        library.journal.commit(draft, ["learnt"], [result])
    library.close()


def test_a_lesson_that_rested_on_one_run_goes_with_it(memory):
    learnt(memory, "a", "a")
    assert memory.forget("a:3").entries and memory.lessons() == []


def test_a_lesson_loses_the_support_of_a_run_that_it_does_not_quote(memory):
    learnt(memory, "abc", "a")
    report = memory.forget("c")
    [lesson] = memory.lessons()
    assert (lesson.support, lesson.runs, lesson.status, report.lessons) == (2, ("a", "b"), "active", (lesson.ref,))


def test_words_that_came_from_the_step_alone_leave_every_file_and_name(home, memory):
    learnt(memory, "abc", "a")
    memory.forget("a:3")
    [lesson] = memory.lessons()
    assert (lesson.advice, lesson.support, lesson.status) == ("Never deploy to [forgotten] on Fridays.", 2, "proposed")
    files = [file for file in home.rglob("*") if file.is_file()]
    assert not [file for file in files if b"zebra" in file.name.encode() + file.read_bytes()]


def test_a_lesson_that_falls_below_its_bar_is_a_proposal_again(memory, clew):
    learnt(memory, "ab", "ab")
    memory.forget("b")
    assert [(lesson.status, lesson.support) for lesson in memory.lessons()] == [("proposed", 1)]
    assert "it needs 1 run more" in clew("lessons", "never")[1]
