"""A user's question follows several leads, so that what the ranker alone would miss is recalled too."""

import re

from histories import TASK, agent, block, exchange, user, work

from clew import Memory

TOWNS = ["Ghent", "Lyon", "Porto", "Turin", "Malmo", "Graz", "Bern", "Cork", "Split", "Riga", "Brno", "Kiel"]


class NoLedger:
    def rank(self, scene):
        return []


def note_on(memory, said, question):
    """Each statement stands well apart from the next, so that none is recalled as another's neighbour."""
    history = [*TASK, *(m for n, text in enumerate(said) for m in (*exchange(f"read {n}", text), *work(2, 2 * n)))]
    history += [*work(12, 100), agent("Done.")]
    run = memory.run(2000, id="r", policy=NoLedger())
    run.compose(history)
    memory.sync()
    return block(run.compose([*history, user(question)])[-1:], "note")


def test_a_name_in_a_partial_answer_is_looked_up(memory):
    said = ["Ottoline sits in Tampere.", "Bartholomew sits in Oslo.", "Ottoline is the owner of the billing service."]
    said += [f"The billing service charged {town} on day {n}." for n, town in enumerate(TOWNS * 2)]
    note = note_on(memory, said, "Where is the owner of the billing service based?")
    assert "Ottoline is the owner" in note
    assert "Ottoline sits in Tampere" in note
    assert "Bartholomew" not in note


def test_a_paraphrase_is_not_crowded_out_by_passages_with_the_askers_words(home, monkeypatch):
    monkeypatch.setenv("CLEW_ENCODER", "toy_models:Encoder")
    paints = [f"Paint colour {n} went on the hall in {town}." for n, town in enumerate(TOWNS * 2)]
    said = [*paints[:9], "My car is green.", *paints[9:]]
    with Memory(home) as memory:
        assert "My car is green" in note_on(memory, said, "What paint colour went on the automobile?")


def test_questions_that_are_like_the_users_do_not_take_the_turns_of_a_paraphrase(home, monkeypatch):
    monkeypatch.setenv("CLEW_ENCODER", "toy_models:Encoder")
    paints = [f"Paint colour {n} went on the hall in {town}." for n, town in enumerate(TOWNS * 2)]
    asked = [f"Is the car in {town}, {town}field or {town}bury?" for town in TOWNS]
    with Memory(home) as memory:
        said = [*paints, *asked, "My car is green, as far as anyone here can still tell."]
        assert "My car is green" in note_on(memory, said, "What paint colour went on the automobile?")


def test_routine_that_repeats_itself_is_recalled_once(memory):
    said = ["The footbridge has corroded bearings.", *(f"Swept and locked the footbridge at {town}." for town in TOWNS)]
    note = note_on(memory, said, "Which footbridge bearings are corroded?")
    assert "has corroded bearings" in note
    assert note.count("Swept") == 1


def test_like_statements_that_bear_on_the_question_are_all_kept(memory):
    said = [f"The night ferry stops at {town}." for town in TOWNS[:3]]
    assert set(re.findall(r"stops at (\w+)", note_on(memory, said, "Where does the night ferry stop?"))) == {*TOWNS[:3]}
