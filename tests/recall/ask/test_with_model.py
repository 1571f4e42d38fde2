import pytest
from histories import agent, user
from scripted import Scripted, call

from clew import Memory

STAGING, TAGS = "infra/database/staging.md", "process/releases/tags.md"
PORT = "Which port does the staging database listen on?"
RIGHT = {"answer": "Port 5433.", "refs": [STAGING]}
UNKNOWN = {"answer": "unknown", "refs": []}
LOOKED_UP = [UNKNOWN, call("memory_search", query="who tags releases"), {"answer": "The release bot.", "refs": [TAGS]}]

pytestmark = pytest.mark.usefixtures("doubting")


def test_one_call_answers_from_quoted_hits_and_is_kept(advised, model, home):
    model.replies = [RIGHT]
    answer = advised.ask(PORT)
    assert (answer.text, answer.tier, answer.refs, answer.confident) == ("Port 5433.", 3, (STAGING,), True)
    assert f"[{STAGING}]\n> " in model.prompts[0]
    assert "> The staging database listens on port 5433." in model.prompts[0]
    assert STAGING in (home / "usage.jsonl").read_text()
    assert [advised.ask(question).tier for question in (PORT, PORT.replace("Which", "what"))] == [0, 1]


@pytest.mark.parametrize(
    "reply",
    [
        {"answer": "Port 5434.", "refs": [STAGING]},
        {"answer": "Port 6543.", "refs": [STAGING]},
        {"answer": "Port 5433.", "refs": ["infra/made/up.md"]},
        {"answer": "Port 5433.", "refs": []},
        {"answer": "banana banana banana", "refs": [STAGING]},
        "la la la",
        ConnectionError("refused"),
    ],
)
def test_a_bad_model_changes_nothing_and_is_reported(advised, model, home, reply):
    model.replies = [reply] * 3
    answer = advised.ask(PORT)
    assert (answer.tier, answer.confident, answer.refs[0], bool(answer.notice)) == (2, False, STAGING, True)
    assert not (home / "usage.jsonl").exists()
    model.replies = [RIGHT]
    assert advised.ask(PORT).tier == 3


def test_a_bad_spec_is_reported_with_the_evidence(home):
    with Memory(home, llm="nonsense") as memory:
        answer = memory.ask(PORT)
    assert "5433" in answer.text and answer.notice


def test_mere_evidence_is_not_served_once_there_is_a_model(memory, advised, model):
    assert not memory.ask(PORT).confident
    model.replies = [RIGHT]
    assert advised.ask(PORT).tier == 3
    assert memory.ask(PORT).text == "Port 5433."


def test_another_model_is_asked_afresh(advised, model, home):
    model.replies, stronger = [RIGHT], Scripted(RIGHT, name="stronger")
    advised.ask(PORT)
    with Memory(home, llm=stronger) as memory:
        assert memory.ask(PORT).tier == 3


def test_unrelated_writes_keep_a_models_answer(advised, model, write):
    model.replies = [RIGHT]
    advised.ask(PORT)
    write("office/plants/ferns.md", "Ferns are watered on Fridays.")
    write(TAGS, "Releases are tagged by hand.")
    advised.add_run([user("Tidy up."), agent("The database module is tidy.")])
    assert (advised.ask(PORT).tier, len(model.sent)) == (0, 1)


@pytest.mark.parametrize("ref", [STAGING, "infra/news/move.md", None])
def test_an_edit_a_rival_or_a_step_that_answers_has_the_model_asked_again(advised, model, write, ref):
    model.replies = [RIGHT, {"answer": "Port 7000.", "refs": [ref or "r:2"]}]
    advised.ask(PORT)
    news = "The staging database listens on port 7000."
    write(ref, news) if ref else advised.add_run([user("Move it."), agent(news)], id="r")
    answer = advised.ask(PORT)
    assert (answer.tier, answer.text) == (3, "Port 7000.")


def test_a_write_while_the_model_thinks_is_noticed(advised, model, write):
    model.replies = [lambda _: write(STAGING, "The staging database listens on port 7000.") or RIGHT]
    advised.ask(PORT)
    assert "7000" in advised.ask(PORT).text


def test_the_loop_searches_when_the_hits_do_not_answer(advised, model):
    model.replies = list(LOOKED_UP)
    answer = advised.ask(PORT)
    assert (answer.tier, answer.refs, answer.text) == (4, (TAGS,), "The release bot.")
    assert model.tools[:2] == [[], ["memory_search", "memory_read", "memory_browse"]]


def test_a_write_that_the_loops_own_search_would_find_ends_its_answer(advised, model, write):
    model.replies = list(LOOKED_UP)
    advised.ask(PORT)
    write("office/plants/ferns.md", "Ferns are watered on Fridays.")
    assert advised.ask(PORT).tier == 0
    write("process/releases/new.md", "Releases are tagged by Ana.")
    assert advised.ask(PORT).notice


def test_the_loop_cannot_cite_what_it_never_saw(advised, model, write):
    write("office/plants/ferns.md", "Ferns are watered on Fridays.")
    model.replies = [UNKNOWN, *[{"answer": "On Fridays.", "refs": ["office/plants/ferns.md"]}] * 3]
    assert "whole ref" in advised.ask(PORT).notice


def test_the_loop_may_give_up_only_after_looking(advised, model):
    model.replies = [UNKNOWN] * 4
    assert advised.ask(PORT).covered
    model.replies = [UNKNOWN, call("memory_search", query="ferns"), UNKNOWN]
    answer = advised.ask(PORT)
    assert (answer.tier, answer.covered, advised.ask(PORT).tier) == (4, False, 0)


def test_the_loop_is_bounded(advised, model):
    model.replies = [UNKNOWN, *[call("memory_search", query="port")] * 50]
    assert "turns" in advised.ask(PORT).notice
    assert len(model.sent) < 12
