import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from histories import agent, exchange, user
from scripted import Scripted
from taught import teach

from clew import Memory
from clew.errors import ClewError
from clew.library.library import Library
from clew.upkeep.lessons.learn import learn

LOST = "No, messages about lost cards go to the queue kestrel."
TASKS = ["I lost my card", "My card has vanished", "Where is the card that I dropped", "No card here", "Card gone"]


def corrected(memory, task, correction=LOST, **named):
    return memory.add_run([user(task), agent("The queue is heron."), user(correction)], **named)


def worked(memory, task, *steps):
    """Each step is a command, or one with what it printed."""
    pairs = [(step, "done") if isinstance(step, str) else step for step in steps]
    calls = [message for n, pair in enumerate(pairs) for message in exchange(*pair, id=f"c{n}")]
    return memory.add_run([user(task), *calls])


def slipped(memory, name):
    missing = "Exit code 127\nbash: pytest: command not found"
    return worked(memory, f"Mend {name}.", (f"pytest tests/test_{name}.py", missing), f"bin/check tests/test_{name}.py")


def learnt(memory):
    memory.learn()
    return memory.lessons()


def file_of(home, lesson):
    return home / "local" / lesson.ref


def test_a_mistake_is_learnt_with_its_fix_and_the_error_is_quoted(memory):
    slipped(memory, "parser"), slipped(memory, "lexer")
    [lesson] = learnt(memory)
    assert (lesson.kind, lesson.status, lesson.support) == ("recovery", "active", 2)
    assert "Do not run `pytest`" in lesson.advice and "`bin/check <path>`" in lesson.advice
    assert "> bash: pytest: command not found" in lesson.reason


def test_a_failure_that_nothing_put_right_teaches_nothing(memory):
    for task in TASKS[:3]:
        worked(memory, task, ("pytest", "Exit code 127\nbash: pytest: command not found"))
    assert learnt(memory) == []


def test_a_setting_that_made_the_same_command_work_is_learnt(memory):
    worked(memory, "Print it.", ("./show a", "Exit code 1\nUnicodeError: no codec"), "LANG=C.UTF-8 ./show a")
    [lesson] = learnt(memory)
    assert "`LANG=C.UTF-8`" in lesson.advice and lesson.status == "proposed"


def test_a_correction_is_proposed_then_active_and_reaches_a_like_task_alone(memory):
    corrected(memory, TASKS[0])
    assert [lesson.status for lesson in learnt(memory)] == ["proposed"]
    corrected(memory, TASKS[1], "Wrong. Messages about lost cards go to queue kestrel")
    [lesson] = learnt(memory)
    assert (lesson.kind, lesson.status, lesson.support) == ("correction", "active", 2)
    assert "kestrel" in memory.guidance("Help, my card is lost", dose="curated")
    assert memory.guidance("What is the exchange rate?", dose="curated") == ""


@pytest.mark.parametrize(
    "said", ["No, thanks.", "No, my name is Ann Lee and my code is 4417.", "No, don't set it for now.", "No, why that?"]
)
def test_what_is_personal_or_of_the_moment_is_no_lesson(memory, said):
    corrected(memory, TASKS[0], said), corrected(memory, TASKS[1], said)
    assert learnt(memory) == []


def test_trials_forks_and_subagents_of_one_task_count_once(memory):
    corrected(memory, TASKS[0], id="a"), corrected(memory, TASKS[0], id="b"), corrected(memory, TASKS[1], id="a.sub")
    memory.add_run([user(TASKS[0]), agent("The queue is owl."), user(LOST), agent("Right.")], id="a")
    assert [lesson.support for lesson in learnt(memory)] == [1]


def test_a_run_is_read_once_until_it_grows_and_never_counts_twice(memory, home):
    history = [user(TASKS[0]), agent("The queue is heron.")]
    memory.add_run(history, id="r")
    assert (memory.learn().read, memory.learn().read) == (1, 0)
    memory.add_run([*history, user(LOST)], id="r")
    assert memory.learn().batch
    assert memory.learn(again=True).batch is None
    shutil.rmtree(next(home.glob("cache/findings-*")))
    assert (report := memory.learn()).read == 1 and report.batch is None


def test_a_procedure_is_remembered_then_proposed_then_active(memory):
    seen = []
    for task in TASKS[:3]:
        worked(memory, task, "./fetch-rates", "./load-rates")
        seen.append([(lesson.status, lesson.advice) for lesson in learnt(memory)])
    advice = "Run `./fetch-rates`, then `./load-rates`."
    assert seen == [[], [("proposed", advice)], [("active", advice)]]


@pytest.mark.parametrize("given_by", ["dose", "guidance"])
def test_a_run_that_follows_a_procedure_which_it_was_given_does_not_confirm_it(memory, given_by):
    for task in TASKS[:3]:
        worked(memory, task, "pytest tests/a.py")
    assert [lesson.support for lesson in learnt(memory)] == [3]
    for task in TASKS[3:]:
        run = memory.run(dose="full" if given_by == "dose" else "none", coach=False, archive=True)
        pasted = memory.guidance(task, dose="full") if given_by == "guidance" else ""
        opening = [{"role": "system", "content": f"Be brief.\n\n{pasted}"}, user(task)]
        assert "pytest" in json.dumps(run.compose(opening))
        run.compose([*opening, *exchange("pytest -x tests/b.py", "done"), *exchange("ruff check", "done", id="c2")])
    supports = {lesson.trigger: lesson.support for lesson in learnt(memory)}
    assert (supports["you run tests"], supports["you lint the code"]) == (3, 2)


def test_a_dose_leaves_out_what_is_peculiar_to_another_project(memory):
    for project, runner in (("alpha", "pytest"), ("beta", "jest")):
        for number in range(6):
            worked(memory, f"Mend bug {number} of {project}.", f"{runner} {project}/tests/test_{number}.py")
    assert {lesson.trigger for lesson in learnt(memory)} == {"you run tests in alpha", "you run tests in beta"}
    dose = memory.guidance("Run the tests of beta.", dose="curated")
    assert "jest" in dose and "pytest" not in dose


def test_a_projects_own_lesson_displaces_a_general_one(memory, home):
    teach(home, "general", "you run tests", "Run `pytest`.")
    teach(home, "own", "you run tests in beta", "Run `jest`.", projects=("beta",))
    assert "pytest" not in memory.guidance("Mend beta.", dose="curated")
    assert "pytest" in memory.guidance("Mend gamma.", dose="curated")


@pytest.mark.parametrize(("alike", "against", "status"), [(4, 0, "proposed"), (4, 1, "active"), (5, 2, "proposed")])
def test_a_preference_needs_five_decisions_mostly_alike(memory, alike, against, status):
    for number, how in enumerate(["tabs"] * alike + ["spaces"] * against):
        memory.add_run([user(f"Write module {number}. Always indent with {how}."), agent("Done.")])
    assert next(lesson.status for lesson in learnt(memory) if "tabs" in lesson.advice) == status


def test_the_newer_of_two_that_contradict_waits_for_a_person(memory):
    corrected(memory, TASKS[0]), corrected(memory, TASKS[1])
    [old] = learnt(memory)
    for task in TASKS[2:]:
        corrected(memory, task, LOST.replace("kestrel", "falcon"))
    corrected(memory, "It was stolen", LOST.replace("lost", "stolen"))
    kept, *others = learnt(memory)
    assert kept == old
    [new] = [lesson for lesson in others if lesson.contradicts]
    assert (new.status, new.support, new.contradicts) == ("proposed", 3, (old.ref,)) and old.ref in new.because


def test_a_persons_words_are_kept_while_support_grows(memory, home):
    slipped(memory, "parser")
    file = file_of(home, learnt(memory)[0])
    file.write_text(file.read_text().replace("**Do:** ", "**Do:** Ask Ann. "))
    slipped(memory, "lexer")
    [lesson] = learnt(memory)
    assert lesson.advice.startswith("Ask Ann.") and lesson.support == 2


def test_a_retired_lesson_is_not_proposed_again(memory, home):
    teach(home, "old", "", LOST.removeprefix("No, "), kind="correction", status="retired")
    corrected(memory, TASKS[0]), corrected(memory, TASKS[1])
    assert [lesson.status for lesson in learnt(memory)] == ["retired"]


def test_an_interrupted_round_loses_nothing(memory):
    corrected(memory, TASKS[0])

    def interrupt():
        raise KeyboardInterrupt

    with closing(Library(memory.store, clock=interrupt)) as library, pytest.raises(KeyboardInterrupt):
        learn(library, memory.coaching.experience, None, again=False, dry_run=False)
    assert len(learnt(memory)) == 1


def test_two_rounds_at_once_write_one_lesson(memory):
    corrected(memory, TASKS[0])
    with Memory() as other, ThreadPoolExecutor() as pool:
        assert sorted(report.read for report in pool.map(Memory.learn, [memory, other])) == [0, 1]
    assert len(memory.lessons()) == 1


def test_forgetting_reaches_what_is_only_remembered(memory, home):
    run = worked(memory, "Load the zanzibar rates.", "./fetch-zanzibar", "./load-rates")
    assert memory.learn().waiting
    memory.forget(run)
    assert not [file for file in home.rglob("*") if file.is_file() and b"zanzibar" in file.read_bytes()]


def test_a_model_reads_only_when_asked_and_each_run_once(memory):
    worked(memory, "Build the site.", ("make site", "Exit code 2\nthe theme is missing"), "git submodule update")
    guideline = {"steps": [2, 3, 4], "trigger": "the theme is missing", "advice": "Run `git submodule update` first."}
    model = Scripted({"guidelines": [guideline | {"reason": "it then built", "kind": "recovery"}]})
    with Memory(llm=model) as taught:
        taught.learn(), taught.learn(distil=True, dry_run=True)
        assert not model.prompts
        [written] = taught.learn(distil=True).lessons
        assert written.status == "proposed" and taught.learn(distil=True).distilled == 0
    with pytest.raises(ClewError, match="needs a language model"):
        memory.learn(distil=True)


def test_the_command_says_what_it_wrote_and_when_that_was_nothing(memory, clew):
    corrected(memory, TASKS[0])
    assert "dry run: 1 new lesson" in clew("learn", "--dry-run")[1] and memory.lessons() == []
    assert json.loads(clew("learn", "--json")[1])["lessons"][0]["new"]
    assert "Nothing was written." in clew("learn")[1]


def test_one_way_to_run_tests_is_one_lesson_that_names_its_projects(memory):
    for project, runner in (("alpha", "pytest"), ("beta", "pytest"), ("gamma", "jest")):
        for number in range(6):
            worked(memory, f"Mend bug {number} of {project}.", f"{runner} {project}/tests/test_{number}.py")
    assert [lesson.ref for lesson in learnt(memory)] == [
        "lessons/procedure/run-tests-in-alpha-or-beta.md",
        "lessons/procedure/run-tests-in-gamma.md",
    ]


def test_what_every_agent_knows_of_git_is_no_lesson(memory):
    for task in TASKS[:3]:
        worked(memory, task, "git diff", "git add a.py", "git commit -m 'Mend it'", "git push")
    assert learnt(memory) == []


def test_a_wish_about_the_work_in_view_is_no_lesson(memory):
    corrected(memory, TASKS[0], "A colleague will run this every month from now on, so make sure that it is safe.")
    assert learnt(memory) == []


def test_a_dry_run_that_reads_again_does_not_bring_back_a_deleted_lesson(memory, home):
    corrected(memory, TASKS[0])
    file_of(home, learnt(memory)[0]).unlink()
    assert memory.learn(again=True, dry_run=True).lessons and learnt(memory) == []


def test_a_corrupt_record_of_a_run_is_read_again_and_counts_once(memory, home):
    corrected(memory, TASKS[0])
    memory.learn()
    next(home.glob("cache/findings-*/*.json")).write_text("{")
    assert memory.learn().read == 1 and [lesson.support for lesson in memory.lessons()] == [1]


@pytest.mark.parametrize(
    ("command", "trigger"),
    [
        ("bin/test a/b.py", "you run tests"),
        ("sudo -u app uv run pytest -k parser", "you run only some tests"),
        ("timeout 60 cargo clippy | tail", "you lint the code"),
        ("npm run test:e2e", "you run the integration tests"),
        ("make", "you build"),
        ("cd web && npm test", None),
        ("for part in a b; do pytest $part; done", None),
    ],
)
def test_a_command_is_learnt_for_its_job_if_it_works_from_where_a_run_starts(memory, command, trigger):
    worked(memory, TASKS[0], command), worked(memory, TASKS[1], command)
    assert [lesson.trigger for lesson in learnt(memory)] == [trigger] * bool(trigger)


def test_finishing_a_run_neither_pays_for_it_again_nor_brings_a_deleted_lesson_back(home):
    with Memory(home, llm=Scripted({"guidelines": []})) as memory:
        (run := memory.run(archive=True)).compose([user(TASKS[0]), agent("The queue is heron."), user(LOST)])
        [lesson] = memory.learn(distil=True).lessons
        memory.apply([{"op": "delete", "path": lesson.ref, "reason": "It is wrong."}])
        run.finish(success=True)
        report = memory.learn(distil=True, dry_run=True)
    assert (report.undistilled, report.lessons) == (0, [])


def test_a_forgotten_lesson_is_not_learnt_again_from_a_run_that_was_also_told_it(memory):
    corrected(memory, TASKS[0]), corrected(memory, TASKS[1])
    [lesson] = learnt(memory)
    memory.run(archive=True, dose="full").compose([user(TASKS[2]), agent("The queue is heron."), user(LOST)])
    memory.learn()
    memory.forget(lesson.ref)
    assert learnt(memory) == []
