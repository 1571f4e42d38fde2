import pytest
from histories import agent, exchange, text, traces, user, views
from taught import teach

ASK = user("Please write a database migration for the new column.")
FAILS = exchange("python -m pytest tests/test_a.py", "Exit code 1\n/usr/bin/python: No module named pytest")


@pytest.fixture(autouse=True)
def taught(home):
    teach(home, "down", "writing a database migration", "Add a down step.")
    teach(home, "tests", "pytest fails with No module named pytest", "Use `bin/test`.")
    teach(home, "idle", "a new column is added", "Index it.", status="proposed")


def stored(home, kind, field):
    return [record.get(field) for record in traces(home)["r"] if record["type"] == kind]


def test_a_model_with_no_dose_hears_the_lesson_that_the_user_calls_for_once(home, memory):
    sent = text(views(memory.run(id="r"), [ASK, agent("Done."), user("Write another database migration.")])[-1])
    assert sent.count("Add a down step.") == 1 and "Index it" not in sent
    assert stored(home, "reminder", "cites") == [["lessons/recovery/down.md"]]


@pytest.mark.parametrize(
    ("output", "verdict"), [("3 passed", "heeded"), ("Exit code 127\nbash: bin/test: command not found", "misfired")]
)
def test_a_failure_brings_its_lesson_which_is_then_judged(home, memory, output, verdict):
    sent = views(memory.run(id="r"), [user("Mend it."), *FAILS, *exchange("bin/test a.py", output)])
    assert "Use `bin/test`." in sent[1][-1]["content"] and stored(home, "sequel", "verdict")[-1] == verdict


@pytest.mark.parametrize(
    ("history", "options"),
    [
        ([ASK], {"archive": False}),
        ([ASK], {"dose": "full"}),
        ([user("Is the database up?")], {}),
        ([user("Read it."), *exchange("cat notes", "On writing a database migration")], {}),
    ],
)
def test_it_is_otherwise_silent(home, memory, history, options):
    views(memory.run(id="r", **options), history)
    assert not stored(home, "reminder", "cue")


def test_it_leaves_to_the_pitfall_cue_what_that_tells(home, memory):
    for task in ("One", "Two"):
        memory.add_run(
            [user(task), *FAILS, *exchange("ls bin", "test"), *exchange("bin/test tests/test_a.py", "3 passed")]
        )
    memory.sync()
    views(memory.run(id="r", archive=True), [user("Mend it."), *FAILS])
    assert set(stored(home, "reminder", "cue")) == {"pitfall"}


@pytest.mark.parametrize(("project", "told"), [("sphinx", 1), ("sympy", 0)])
def test_a_lesson_of_one_project_is_not_told_in_another(home, memory, project, told):
    teach(home, "docs", "you build documentation in sphinx", "Use `make html`.", projects=("sphinx",))
    views(memory.run(id="r"), [user(f"This is {project}. Build the documentation.")])
    assert len(stored(home, "reminder", "cue")) == told


@pytest.mark.parametrize(("error", "told"), [("UnicodeEncodeError: ascii codec", 1), ("FAILED python_test", 0)])
def test_advice_that_quotes_an_error_is_told_for_that_error_alone(home, memory, error, told):
    teach(home, "ascii", "python fails", "Set `LANG=C.UTF-8`.\n> UnicodeEncodeError: ascii codec")
    views(memory.run(id="r"), [user("Mend it."), *exchange("python a.py", f"Exit code 1\n{error}")])
    assert len(stored(home, "reminder", "cue")) == told


def test_a_run_hears_three_at_most(home, memory):
    asks = ["paint fences", "bake bread", "tune pianos", "fold maps", "shear sheep"]
    for ask in asks:
        teach(home, ask[:4], ask, "Go slowly.")
    views(memory.run(id="r"), [message for ask in asks for message in (user(ask), agent("Done."))])
    assert len(stored(home, "reminder", "cue")) == 3
