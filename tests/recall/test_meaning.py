import threading

import pytest
import toy_models
from histories import TASK, agent, block, exchange, user, work

from clew import ClewError, Memory
from clew.recall.ranking import RankedStep
from clew.recall.search import rerank
from clew.store.index import Passage

CHAT = [user(f"Shelf {n} holds jar {n * 7}.") for n in range(40)]
CHAT[20] = user("My car is green.")


def test_after_sync_a_step_is_found_by_meaning(embedding_memory):
    embedding_memory.add_run(CHAT, id="r")
    assert not embedding_memory.recall("automobile")
    assert embedding_memory.sync() == (40, 40)
    assert embedding_memory.recall("automobile")[0].ref == "r:21"


def test_vectors_fill_in_newest_first_with_progress_and_only_once(embedding_memory):
    embedding_memory.add_run([m | {"timestamp": "2024-06-01"} for m in CHAT[:32]], id="new")
    embedding_memory.add_run([m | {"timestamp": "2020-06-01"} for m in CHAT[32:]], id="old")
    seen = []
    embedding_memory.sync(progress=seen.append)
    embedding_memory.sync()
    assert set(toy_models.Encoder.embedded[32:]) == {message["content"] for message in CHAT[32:]}
    assert len(toy_models.Encoder.embedded) == 40
    assert [coverage.embedded for coverage in seen] == [0, 16, 32, 40]


def test_vectors_fill_in_behind_a_writer_that_never_syncs(embedding_memory, monkeypatch):
    done = threading.Event()
    monkeypatch.setattr(toy_models.Encoder, "embedded", type("Spy", (), {"extend": lambda *_: done.set()})())
    embedding_memory.run(8000, id="r").compose(CHAT[15:25])
    embedding_memory.sync_in_background()
    assert done.wait(60)
    embedding_memory.close()
    assert embedding_memory.recall("automobile")[0].ref == "r:6"


def test_a_step_with_no_vector_yet_still_ranks_by_its_words(embedding_memory):
    embedding_memory.add_run(CHAT, id="r")
    embedding_memory.sync()
    embedding_memory.add_run([user("The kumquat jar is on the top shelf.")], id="new")
    assert embedding_memory.recall("Which shelf has the kumquat jar?")[0].ref == "new:1"


@pytest.mark.fault("other-encoder")
def test_another_encoder_gets_vectors_of_its_own(embedding_memory, home, monkeypatch):
    embedding_memory.add_run(CHAT, id="r")
    embedding_memory.sync()
    monkeypatch.setenv("CLEW_ENCODER", "toy_models:OtherEncoder")
    with Memory(home) as changed:
        assert not changed.recall("automobile")
        changed.sync()
        assert changed.recall("automobile")


def test_without_the_model_recall_works_by_words_and_says_so_once(home, monkeypatch, caplog):
    monkeypatch.delenv("CLEW_ENCODER")
    with Memory(home) as memory:
        memory.add_run(CHAT, id="r")
        assert memory.recall("green car")[0].ref == memory.recall("car")[0].ref == "r:21"
    assert caplog.text.count("by words alone") == 1
    assert "clew sync" in caplog.text


def test_deep_recall_reranks_until_its_time_is_up(embedding_memory):
    embedding_memory.add_run(
        [user("A red jar."), *CHAT[:5], user("A zebra once kicked a jar down the long road.")], id="r"
    )
    assert embedding_memory.recall("red jar", deep=True)[0].ref == "r:7"
    ranked = [
        RankedStep(Passage("r", n, 0, "user", "", 0, text), -n, {}, "") for n, text in enumerate(["jar", "zebra"], 1)
    ]
    for seconds, first in ((60, "zebra"), (-1, "jar")):
        assert rerank("red jar", ranked, toy_models.Reranker(), seconds)[0].passage.text == first


@pytest.mark.parametrize("policy", ["ranked", "rag"])
def test_the_window_recalls_by_meaning(embedding_memory, policy):
    history = [*TASK, *exchange("ls", "The green car is in bay nine."), *work(20)]
    run = embedding_memory.run(3000, policy=policy)
    run.compose(history)
    embedding_memory.sync()
    view = run.compose([*history, agent("Done."), user("Where is the green automobile?")])
    assert "bay nine" in block(view, "note")


def test_rag_fills_the_ledger_with_the_passages_nearest_to_the_latest_words(embedding_memory):
    history = [*TASK, *exchange("ls", "My car is green."), *work(20), *exchange("pwd", "", "On to the automobile")]
    embedding_memory.add_run(history, id="r")
    embedding_memory.sync()
    assert "> My car is green." in block(embedding_memory.run(3000, id="r", policy="rag").compose(history), "ledger")


@pytest.mark.parametrize("spec", ["https://example.invalid/v1#m", "some_module:Encoder"])
def test_a_committed_settings_file_can_name_neither_an_address_nor_code(home, spec):
    home.mkdir()
    (home / "clew.toml").write_text(f'encoder = "{spec}"')
    with pytest.raises(ClewError, match="CLEW_ENCODER"):
        Memory(home)
