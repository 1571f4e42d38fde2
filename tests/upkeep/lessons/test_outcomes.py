import random

import pytest
from histories import agent, exchange, user
from msgspec.structs import replace
from taught import teach

from clew.library.lessons import Outcomes
from clew.store.store import find_store
from clew.upkeep.lessons.outcomes import RunEnding, harm_of, judged

MISSING = "Exit code 127\nbash: nox: command not found"


@pytest.fixture
def ref(home):
    return teach(home, "tests", "checking a change", "Do not use `pytest`; run `nox -s unit`.")


def play(memory, success=None, steps=(), dose="full", task="Mend the parser."):
    run = memory.run(dose=dose, model="m", coach=False, archive=False)
    run.compose([user(task)])
    run.compose([user(task), *steps, agent(f"Done in {run.id}.")])
    run.finish(success)


def judge(lessons, home=None):
    return judged(lessons, find_store(home))


def test_each_run_that_was_shown_a_lesson_counts_once_however_often_it_is_judged(memory, ref):
    for number, success in enumerate([True, False, None]):
        play(memory, success, task=f"Task {number}")
    play(memory, True, dose="none")
    once = judge(memory.lessons())
    assert once[0].shown == Outcomes(3, 1, 1) and judge(once) == once


def test_a_lesson_that_has_moved_keeps_its_record(memory, ref):
    play(memory, True)
    [moved] = judge([replace(memory.lessons()[0], ref="lessons/other/name.md")])
    [reworded] = judge([replace(moved, ref="lessons/other/again.md", advice="Other words.", shown=Outcomes())])
    assert moved.shown == reworded.shown == Outcomes(1, 1)


def test_a_teammates_clone_adds_to_the_record_and_never_zeroes_it(memory, ref, tmp_path):
    play(memory, True)
    shared, clone = judge(memory.lessons()), tmp_path / "clone"
    assert judge(shared, clone) == shared
    teach(clone, "tests", shared[0].trigger, shared[0].advice)
    with type(memory)(clone) as theirs:
        play(theirs, False)
    assert judge(judge(shared, clone))[0].shown == Outcomes(2, 1, 1)


@pytest.mark.parametrize(
    ("command", "output", "status"),
    [
        ("nox -s unit", MISSING, "retired"),
        ("nox -s unit", "Exit code 1\nFAILED test_a - AssertionError", "active"),
        ("pytest", "Exit code 127\nbash: pytest: command not found", "active"),
    ],
)
def test_it_retires_when_its_own_advice_fails_twice(memory, ref, command, output, status):
    play(memory, steps=exchange(command, output), task="One")
    assert judge(memory.lessons())[0].status == "active"
    play(memory, steps=exchange(command, output), task="Two")
    assert judge(memory.lessons())[0].status == status


def test_a_lesson_of_one_project_does_not_misfire_in_another(home, memory):
    teach(home, "tests", "checking a change in shop", "Run `nox`.", projects=("shop",))
    for folder in ("blog", "wiki", "shop"):
        play(memory, steps=exchange(f"nox {folder}/a.py", MISSING), task=folder)
    assert judge(memory.lessons())[0].shown.misfired == 1


def test_one_that_a_person_brought_back_is_not_retired_for_the_same_runs(home, memory, clew, ref):
    for task in ("One", "Two"):
        play(memory, steps=exchange("nox -s unit", MISSING), task=task)
    clew("lessons", "retire", ref), clew("lessons", "approve", ref)
    [lesson] = judge(memory.lessons())
    assert (lesson.status, lesson.shown.misfired) == ("active", 2)


@pytest.mark.parametrize("alone", [True, False])
def test_harm_retires_a_lesson_only_if_it_can_be_told_from_the_rest_of_its_dose(home, memory, ref, alone):
    if not alone:
        teach(home, "other", "writing", "Be brief.")
    for number in range(10):
        play(memory, False, task=f"Task {number}")
        play(memory, True, [agent("Unaided."), user("Go on.")], dose="none", task=f"Task {number}")
    for lesson in judge(memory.lessons()):
        assert lesson.status == ("retired" if alone else "active")
        assert "0 of 10 runs succeeded with it" in (lesson.because if alone else lesson.suspicion)


def retires(seed, effect, looks=(20, 40, 80, 120, 160)):
    """Hard tasks get the lesson more often, so a plain comparison of rates would blame it."""
    chance, endings = random.Random(seed), []
    for _ in range(looks[-1]):
        task = chance.randrange(10)
        given = chance.random() < 0.8 - 0.06 * task
        endings.append(RunEnding(task, frozenset("a" * given), chance.random() < 0.4 + 0.05 * task - effect * given))
    return any(harm_of("a", endings[:look]) for look in looks)


def test_chance_seldom_retires_a_lesson_and_real_harm_mostly_does():
    assert sum(retires(seed, 0) for seed in range(200)) <= 2
    assert sum(retires(seed, 0.4) for seed in range(40)) >= 32


def test_a_lesson_is_not_blamed_for_the_company_that_it_keeps():
    doses = [("ab", False)] * 30 + [("a", True)] * 6 + [("b", False)] * 6 + [("", True)] * 30
    endings = [RunEnding("task", frozenset(dose), success) for dose, success in doses]
    assert harm_of("a", endings).shared and not harm_of("b", endings).shared
