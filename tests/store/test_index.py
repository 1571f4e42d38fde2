"""The contract of `Index`, which every back end keeps."""

import random
from contextlib import closing

import numpy as np
import pytest

from clew.store.index import COPIES, Filter, IndexedSource, Passage
from clew.store.interfaces import Cache

ANYONE = Filter(None)
FRUITS = ["apple", "pear", "plum", "fig", "lime", "kiwi"]


@pytest.fixture
def open_index(open_store):
    """Each is opened apart, as by another process."""
    opened = []
    yield lambda: opened.append(open_store().index(Cache.STEPS)) or opened[-1]
    for one in opened:
        one.close()


@pytest.fixture
def index(open_index):
    return open_index()


def said(source, step, text, kind="user", speaker="", piece=0):
    return Passage(source, step, piece, kind, speaker, 100 * step, text)


def source(name, *texts, user="ana", version="1"):
    return IndexedSource(name, user, version), [said(name, step, text) for step, text in enumerate(texts, 1)]


def extend(index, *additions):
    index.extend(index.state().generation, additions)
    assert index.commit()


def replace(index, *additions, gone=()):
    index.replace(index.state().generation, additions, gone)
    assert index.commit()


def vector(text):
    counts = np.array([text.count(fruit) for fruit in FRUITS] + [0.1], np.float32)
    return counts / np.linalg.norm(counts)


def embed(index, encoder="fruits"):
    """Return the texts that had no vector."""
    texts = []
    for passages in index.unembedded(encoder, 1):
        index.put_vectors(encoder, passages, np.array([vector(one.text) for one in passages]))
        texts += [one.text for one in passages]
    return texts


def by_words(index, term, within=ANYONE):
    return [passage.ref for passage, _ in index.by_words({term: 1.0}, within, 50)]


def by_vector(index, text, within=ANYONE):
    return [passage.ref for passage, _ in index.by_vector("fruits", vector(text), within, 50)]


def test_opening_checking_and_purging_make_nothing(home, index):
    index.purge()
    assert (index.exists(), list(index.check()), index.survey(None), home.exists()) == (False, [], (0, 0), False)


def test_what_is_committed_is_found_by_every_process(index, open_index):
    other = open_index()
    assert not by_words(other, "plum")
    index.extend(index.state().generation, [source("a", "pear", "plum")])
    assert not other.state().is_committed
    assert other.commit()
    assert by_words(index, "plum") == by_words(other, "plum") == ["a:2"]


def test_a_commit_may_be_made_in_parts(index):
    index.extend(index.state().generation, [source("a", "plum 1", "plum 2", "plum 3")])
    assert [(index.commit(2), len(by_words(index, "plum"))) for _ in range(2)] == [(False, 2), (True, 3)]


def test_a_source_keeps_its_version_and_what_was_said_about_it(index):
    extend(index, (IndexedSource("a", "ana", "1", "fruit"), []), source("b", "fig"))
    extend(index, (IndexedSource("b", "ana", "2"), [said("b", 2, "fig tree")]))
    assert (index.versions(), index.about(["a", "c"])) == ({"a": "1", "b": "2"}, {"a": "fruit"})
    assert by_words(index, "fig") == ["b:1", "b:2"]


def test_a_write_for_another_generation_does_nothing(index):
    extend(index, source("a", "fig"))
    index.extend("another", [source("b", "fig")])
    index.replace("another", [], ["a"])
    assert list(index.versions()) == ["a"]


@pytest.mark.parametrize(
    ("within", "found"),
    [
        (Filter(None), {"a:1", "a:2", "b:1", "o:1"}),
        (Filter(["ana"]), {"a:1", "a:2"}),
        (Filter([""]), {"o:1"}),
        (Filter(["ana", "bo", ""]), {"a:1", "a:2", "b:1", "o:1"}),
        (Filter(["stranger"]), set()),
        (Filter([]), set()),
        (Filter(["ana"], sources=["b"]), set()),
        (Filter(None, but_sources=["a"]), {"b:1", "o:1"}),
        (Filter(None, kinds=["tool"]), {"a:2"}),
        (Filter(["ana"], since=200), {"a:2"}),
        (Filter(["ana"], until=200), {"a:1"}),
    ],
)
def test_every_query_keeps_to_its_filter(index, within, found):
    ana = IndexedSource("a", "ana", "1"), [said("a", 1, "fig 1"), said("a", 2, "fig 2", "tool")]
    extend(index, ana, source("b", "fig 3", user="bo"), source("o", "fig 4", user=""))
    embed(index)
    firsts = index.firsts([("a", 1), ("a", 2), ("b", 1), ("o", 1), ("o", 2)], within)
    assert set(by_words(index, "fig", within)) == set(by_vector(index, "fig", within)) == found
    assert {one.ref for one in index.latest(within)} == {one.ref for one in firsts} == found


def test_statistics_count_one_users_passages_and_none_that_were_replaced(index):
    extend(index, source("a", "fig", "plum"), (IndexedSource("b", "bo", "1"), [said("b", 9, "fig", speaker="Bo")]))
    assert index.statistics(["fig", "lime"], ["ana"]) == (2, {"fig": 1, "lime": 0}, set(), 200)
    assert index.statistics(["fig"], None) == (3, {"fig": 2}, {"Bo"}, 900)
    replace(index, source("a", "lime"))
    assert index.statistics(["fig", "lime"], None)[:2] == (2, {"fig": 1, "lime": 1})


def test_the_callers_weights_decide_and_labels_and_headings_count(index):
    entry = Passage("a.md", 0, 0, "entry", "", 0, "It is ripe.", heading="Plum", labels="kiwi")
    extend(index, source("a", "fig", "lime"), (IndexedSource("a.md", "ana", "1"), [entry]))
    assert index.by_words({"fig": 1, "lime": 2}, ANYONE, 1)[0][0].text == "lime"
    assert index.by_words({"fig": 2, "lime": 1}, ANYONE, 1)[0][0].text == "fig"
    assert by_words(index, "plum") == by_words(index, "kiwi") == ["a.md"]


def test_copies_of_a_text_do_not_fill_the_results(index):
    extend(index, source("a", *["fig"] * 80, "a fig on a long branch"))
    assert by_words(index, "fig") == [*(f"a:{80 - n}" for n in range(COPIES)), "a:81"]


def test_a_hidden_step_is_in_no_result_until_it_is_shown_again(index):
    extend(index, source("a", "fig"))
    embed(index)
    for is_hidden in (True, False):
        index.hide({("a", 1): is_hidden})
        found = by_words(index, "fig"), by_vector(index, "fig"), index.latest(ANYONE), index.firsts([("a", 1)], ANYONE)
        assert [len(one) for one in found] == [not is_hidden] * 4


def test_vectors_are_wanted_newest_first_once_for_each_encoder(index):
    extend(index, source("a", "pear", "plum", "fig"))
    assert (index.coverage("fruits"), embed(index), embed(index)) == ((3, 0), ["fig", "plum", "pear"], [])
    assert (index.coverage("fruits"), index.survey("fruits"), index.coverage("other")) == ((3, 3), (3, 3), (3, 0))
    cosines = index.cosines("fruits", vector("plum"), [said("a", 2, "plum"), said("a", 3, "plum")])
    assert cosines == {said("a", 2, "plum"): pytest.approx(1, abs=0.01)}


def test_a_text_that_returns_keeps_its_vector_and_another_gets_none(index):
    extend(index, source("a", "pear", "plum"))
    embed(index)
    replace(index, source("new", "lime"), source("moved", "plum"), gone=["a"])
    assert (by_vector(index, "pear"), embed(index)) == (["moved:1"], ["lime"])


def test_a_vector_that_comes_after_its_passage_has_gone_is_dropped(index):
    extend(index, source("a", "pear"))
    (passages,) = index.unembedded("fruits", 9)
    replace(index, source("a", "plum"))
    index.put_vectors("fruits", passages, np.array([vector("pear")]))
    assert embed(index) == ["plum"]


def test_before_a_commit_no_user_gets_the_passage_that_took_anothers_place(index):
    extend(index, source("a", "fig"), source("c", "kiwi"))
    index.replace(index.state().generation, [source("b", "secret", user="bo")], ["a"])
    assert by_words(index, "fig", Filter(["ana"])) == []


def test_purging_leaves_no_word_and_keeps_the_other_vectors(home, index):
    gone = IndexedSource("zanzibar", "zanzibar", "1", "zanzibar"), [said("zanzibar", 1, "zanzibar", speaker="zanzibar")]
    extend(index, gone, source("b", "pear", "plum"))
    embed(index)
    replace(index, gone=["zanzibar"])
    index.purge()
    assert not any(b"zanzibar" in path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert index.commit()
    assert (embed(index), by_words(index, "plum"), by_vector(index, "plum")) == ([], ["b:2"], ["b:2", "b:1"])


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_writes_gives_the_results_of_a_fresh_index(index, open_store, seed):
    chance, held = random.Random(seed), {}
    for _ in range(12):
        name = chance.choice("abcd")
        if chance.random() < 0.25:
            held.pop(name, None)
            replace(index, gone=[name])
        else:
            held[name] = source(name, *(" ".join(chance.sample(FRUITS, 2)) for _ in range(chance.randrange(5))))
            replace(index, held[name])
        chance.choice([lambda: embed(index), index.purge, index.close])()
    with closing(open_store().index(Cache.ENTRIES)) as fresh:
        extend(fresh, *held.values())
        for one in (index, fresh):
            one.commit(), embed(one)
        assert index.coverage("fruits") == fresh.coverage("fruits")
        for fruit in ("pear", "plum", "fig"):
            assert (by_words(index, fruit), by_vector(index, fruit)) == (
                by_words(fresh, fruit),
                by_vector(fresh, fruit),
            )
