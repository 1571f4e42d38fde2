import pytest
from taught import teach

from clew.library.doses import Calibration, keep, wordings
from clew.library.lessons import Lesson
from clew.store.overview import overviews
from clew.store.store import find_store

ADVICE = "Use bin/test."


@pytest.fixture(autouse=True)
def lesson(home):
    teach(home, "tests", "running the suite", ADVICE)


@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini"])
def test_a_chosen_dose_comes_with_the_first_prompt_alone(session, monkeypatch, agent):
    monkeypatch.setenv("CLEW_DOSE", "full")
    one = session(agent)
    assert (one.start() + one.prompt("Rename the button.")).count(ADVICE) == 1
    assert ADVICE not in one.shell("ls", "a.py") + one.prompt("Now recolour it.")


def test_the_model_that_a_session_starts_with_gets_its_measured_dose_and_again_after_a_compaction(session):
    known = wordings([Lesson(kind="recovery", trigger="running the suite", advice=ADVICE)])
    keep(find_store(), Calibration(model="big", spec="s", dose="full", lessons=known))
    one = session()
    one.send("SessionStart", source="startup", model="big")
    assert ADVICE in one.prompt("Rename the button.")
    one.shell("ls", "a.py")
    assert one.start("compact").count(ADVICE) == 1


def test_the_user_hears_that_a_model_is_not_calibrated_and_the_model_hears_nothing(session):
    one = session("codex")
    answer = one.hook(["codex"], one.event("UserPromptSubmit", prompt="Rename the button.", model="new"))
    assert list(answer) == ["systemMessage"] and "new has not been calibrated" in answer["systemMessage"]


def test_the_model_of_the_session_that_makes_the_store_is_kept(session, monkeypatch, tmp_path):
    monkeypatch.setenv("CLEW_HOME", str(tmp_path / "new"))
    one = session()
    one.send("SessionStart", source="startup", model="big")
    one.prompt("Rename the button.")
    assert [run.model for run in overviews(find_store())] == ["big"]
