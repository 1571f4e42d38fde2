import json
import shutil

import pytest
from histories import agent, exchange, user

from clew import ClewError, Memory
from clew.recall.answer_cache import DOCUMENTS, KEPT, AnswerCache, CachedAnswer
from clew.store.interfaces import Cache
from clew.store.users import EVERYTHING

STAGING, PRODUCTION = "infra/database/staging.md", "infra/database/production.md"
PORT = "Which port does the staging database listen on?"
VAULT = "Where is the signing certificate archived?"
SECRET = "ghp_" + "a1B2" * 9


def uses(home):
    file = home / "usage.jsonl"
    return [json.loads(line)["entry"] for line in file.read_text().splitlines()] if file.exists() else []


def test_a_sure_hit_is_the_answer_and_then_comes_from_the_caches(notes, memory, home):
    first = memory.ask(PORT)
    assert (first.tier, first.refs, first.covered, first.confident) == (2, (STAGING,), True, True)
    assert "5433" in first.text
    with Memory(home) as other:
        again = [other.ask(one) for one in (PORT, "Please tell me what port the staging database listens on.")]
    assert [(answer.tier, answer.text) for answer in again] == [(0, first.text), (1, first.text)]


def test_staging_never_gets_the_answer_of_production(notes, memory):
    memory.ask(PORT)
    answer = memory.ask(PORT.replace("staging", "production"))
    assert (answer.tier, answer.refs) == (2, (PRODUCTION,))


def test_what_is_absent_is_said_to_be_without_a_call(notes, advised, model):
    answer = advised.ask(VAULT)
    assert (answer.covered, answer.refs, answer.tier, model.sent) == (False, (), 2, [])
    assert "not in memory" in answer.text


def test_a_store_that_does_not_exist_is_not_made(memory, home):
    assert not memory.ask(PORT).covered
    assert not home.exists()


def test_an_edit_by_hand_changes_the_answer_and_an_unrelated_one_does_not(notes, memory, write):
    memory.ask(PORT)
    write("office/plants/ferns.md", "Ferns are watered on Fridays.")
    assert memory.ask(PORT).tier == 0
    write(STAGING, "The staging database listens on port 7000.")
    answer = memory.ask(PORT)
    assert (answer.tier, "7000" in answer.text) == (2, True)


def test_a_deleted_entry_is_no_longer_cited(notes, memory, home):
    memory.ask(PORT)
    (home / "library" / STAGING).unlink()
    assert STAGING not in memory.ask(PORT).refs


def test_not_in_memory_ends_with_a_new_entry(notes, memory, write):
    assert [memory.ask(VAULT).tier for _ in range(2)] == [2, 0]
    write("security/keys/signing.md", "The signing certificate is archived in the basement safe.")
    assert "basement safe" in memory.ask(VAULT).text


def test_not_in_memory_ends_with_a_step_that_another_process_records(notes, memory, home):
    memory.add_run([user("Tidy up."), agent("Done.")])
    assert not memory.ask(VAULT).covered
    with Memory(home) as other:
        other.add_run([user("Go."), agent("The signing certificate is archived in the basement safe.")], id="r")
    answer = memory.ask(VAULT)
    assert (answer.covered, answer.confident, answer.refs) == (True, False, ("r:2",))
    (home / "runs" / "r.jsonl").unlink()
    assert not memory.ask(VAULT).covered


def test_a_bare_reply_to_the_same_question_is_evidence(memory):
    memory.add_run([user(VAULT), agent("In the basement safe.")], id="r")
    assert memory.ask(VAULT).refs == ("r:2",)


@pytest.mark.parametrize(
    "steps",
    [
        [user("Go."), agent("The certificate has expired.")],
        [user(VAULT)],
        [user("Go."), *exchange(f"ask '{VAULT}' -q")],
    ],
    ids=["one word in common", "the question itself", "a call that asks it"],
)
def test_a_step_that_does_not_state_it_covers_nothing(memory, steps):
    memory.add_run(steps)
    assert not memory.ask(VAULT).covered


def test_a_step_about_staging_is_no_evidence_on_production(memory):
    memory.add_run([user("Go."), agent("The staging database listens on port 5433.")])
    assert [memory.ask(PORT.replace("staging", place)).covered for place in ("staging", "production")] == [True, False]


def test_doubt_gives_the_best_evidence_which_is_no_use_of_it(doubting, memory, home):
    answer = memory.ask(PORT)
    assert (answer.tier, answer.confident, answer.covered, answer.refs[0]) == (2, False, True, STAGING)
    assert (memory.ask(PORT).tier, uses(home)) == (0, [])


def test_a_confident_answer_is_a_use_even_from_the_cache(notes, memory, home):
    memory.ask(PORT)
    assert uses(home) == [STAGING]
    (home / "usage.jsonl").write_text("")
    assert (memory.ask(PORT).tier, uses(home)) == (0, [STAGING])


def test_new_vectors_have_a_kept_answer_looked_at_again(notes, home, monkeypatch):
    monkeypatch.setenv("CLEW_ENCODER", "toy_models:Encoder")
    with Memory(home) as memory:
        before = memory.entries.version()
        memory.sync()
        after = memory.entries.version()
        memory.sync()
        assert before != after == memory.entries.version()


def test_a_secret_in_a_question_never_reaches_the_disk(notes, memory, home):
    memory.ask(f"Is {SECRET} the staging token?")
    assert not any(SECRET.encode() in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_clearing_leaves_no_trace_and_other_processes_go_on(notes, memory, home):
    with Memory(home) as other:
        other.ask(PORT)
        memory.add_run([user("Tidy up.")], id="r")
        memory.forget("r")
        assert not list(home.glob(f"cache/{Cache.ANSWERS}"))
        assert other.ask(PORT).tier == 2


@pytest.mark.parametrize(
    "spoil", [lambda file: file.write_bytes(b"junk" * 999), lambda file: shutil.rmtree(file.parent)]
)
def test_a_corrupt_cache_is_rebuilt(notes, home, spoil):
    with Memory(home) as memory:
        memory.ask(PORT)
    spoil(next(home.glob(f"cache/{Cache.ANSWERS}/*/*")))
    with Memory(home) as memory:
        assert [memory.ask(PORT).tier for _ in range(2)] == [2, 0]


def test_a_cache_that_cannot_be_used_costs_a_warning(notes, memory, caplog):
    memory.store.create()
    memory.store.cache_folder(Cache.ANSWERS).write_text("in the way")
    assert "5433" in memory.ask(PORT).text
    assert "not cached" in caplog.text


def test_the_cache_is_bounded_and_free_answers_push_out_no_paid_one(notes, memory):
    cache, answer = AnswerCache(memory.store, EVERYTHING), memory.ask(PORT)
    questions = [f"Who owns boat {' '.join(str(number))}?" for number in range(DOCUMENTS * KEPT * 5 // 4)]
    cache.put(CachedAnswer("Who paid?", answer, "", None, model="m"))
    for question in questions:
        cache.put(CachedAnswer(question, answer, "", None))
    assert sum(bool(cache.get(question)) for question in questions) <= DOCUMENTS * KEPT
    assert cache.get(questions[-1]) and cache.get("Who paid?")


@pytest.mark.parametrize("question", ["", " \n", None, "why " * 1000])
def test_a_bad_question_is_refused(notes, memory, question):
    with pytest.raises(ClewError, match="the question is"):
        memory.ask(question)


@pytest.mark.parametrize("question", ["???", "\ud800", "the", "'; drop table answers; --", "{0} \x00"])
def test_an_odd_question_is_only_text(notes, memory, question):
    memory.add_run([user("Tidy up."), agent("Done.")])
    assert [memory.ask(question).covered for _ in range(2)] == [False, False]
