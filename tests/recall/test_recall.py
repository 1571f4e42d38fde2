import shutil
from datetime import date

import pytest
from histories import TASK, agent, exchange, user, work

from clew import ClewError, Memory
from clew.store.interfaces import Lock
from clew.store.store import find_store

DROPPED = "We dropped the retry wrapper because it hid timeouts."


def at(day, message):
    return message | {"timestamp": f"{day}T12:00:00"}


def refs(hits):
    return [hit.ref for hit in hits]


@pytest.fixture
def filled(memory):
    memory.add_run([at("2024-03-05", m) for m in [*TASK, *work(3), agent(DROPPED), *work(3, 3)]], id="march")
    memory.add_run(
        [at("2024-06-10", m) for m in [*TASK, *exchange("grep retry", "src/http/retryWrapper.py")]], id="june"
    )
    return memory


@pytest.mark.fault("flat-scores")
def test_the_step_that_answers_comes_first_with_a_score_between_0_and_1(filled):
    hits = filled.recall("why did we drop the retry wrapper?")
    assert (hits[0].ref, hits[0].text, hits[0].kind) == ("march:9", DROPPED, "agent")
    assert 1 > hits[0].score > hits[-1].score >= 0


def test_a_step_is_findable_as_soon_as_it_is_written_also_by_another_process(filled, home):
    assert not filled.recall("kumquat")
    with Memory(home) as other:
        other.run(id="live").compose([user("Order one kumquat.")])
    assert refs(filled.recall("kumquat")) == ["live:1"]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("see src/http/retry_policy.py", "retry_policy.py"),
        ("class ConnectionPool", "connection pools"),
        ("测试环境的数据库端口是七零零一", "数据库端口"),
        ("我们的猫叫小白", "猫"),
        ("Пароль хранится в сейфе", "сейфе"),
        ("the kumquat is ripe", 'kumquat AND absent:"(word*'),
    ],
)
@pytest.mark.fault("words")
def test_identifiers_stems_and_any_script_are_found_and_no_word_is_required(filled, text, query):
    filled.add_run([user(text)], id="r")
    assert filled.recall(query)[0].ref == "r:1"


def test_a_long_step_gives_its_matching_passage_once(memory):
    memory.add_run(
        [*TASK, *exchange("cat log", "all is well\n" * 500 + "the kumquat fell\n" + "kumquat\n" * 500)], id="r"
    )
    hits = memory.recall("kumquat fell")
    assert refs(hits).count("r:4") == 1
    assert "kumquat fell" in hits[0].text
    assert len(hits[0].text) <= 480


def test_an_answer_is_found_by_the_question_before_it(memory):
    memory.add_run(
        [*TASK, *work(9), agent("Which region should the bucket be in?"), user("Frankfurt."), *work(9, 9)], id="r"
    )
    assert "r:22" in refs(memory.recall("bucket region", k=3))


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ({"run": "june"}, {"june:1", "june:2", "june:3", "june:4"}),
        ({"kind": "tool", "run": "june"}, {"june:4"}),
        ({"kind": "agent"}, {"march:9"}),
        ({"since": date(2024, 6, 10), "kind": "call"}, {"june:3"}),
        ({"until": "2024-03-05", "kind": "agent"}, {"march:9"}),
        ({"until": "2024-03-05T11:59"}, set()),
    ],
)
def test_filters_limit_hits_and_their_neighbours(filled, options, found):
    assert set(refs(filled.recall("retry", **options))) == found


@pytest.mark.parametrize(("query", "run"), [("deploy in March", "a"), ("deploy on 10 June 2024", "b")])
def test_a_date_in_the_query_picks_out_its_day(memory, query, run):
    for id, day in (("a", "2024-03-05"), ("b", "2024-06-10"), ("c", "2024-09-01")):
        memory.add_run([at(day, user(f"The deploy of build {id}{id} went well."))], id=id)
    assert memory.recall(query)[0].ref == f"{run}:1"


@pytest.mark.parametrize("query", ["step 9", "march:9", "what was in step 9 of march?"])
def test_a_step_is_opened_by_its_number(filled, query):
    assert filled.recall(query)[0].text == DROPPED


@pytest.mark.fault("stale-first")
def test_a_newer_fact_leads_and_the_older_is_marked(memory):
    memory.add_run([at("2024-01-01", user("The staging database uses port 5433."))], id="old")
    memory.add_run([at("2024-02-01", user("The staging database uses port 6543."))], id="new")
    newer, older = memory.recall("staging database port 5433")
    assert (newer.ref, older.ref, older.superseded_by) == ("new:1", "old:1", "new:1")
    assert refs(memory.recall("staging database port 5433", k=1)) == ["new:1"]


@pytest.mark.fault("echo")
def test_clews_own_notes_are_not_indexed(memory):
    memory.add_run([user("Go on.\n\n<clew-note>\n> the kumquat fell\n</clew-note>")])
    assert not memory.recall("kumquat")


def test_a_prompt_that_every_run_repeats_is_one_hit_and_hides_nothing(memory):
    for n in range(60):
        memory.add_run([user("kumquat")] * 5, id=f"r{n}")
    memory.add_run([user("Yesterday a long and winding search for one kumquat ended well.")], id="rare")
    assert len(hits := memory.recall("kumquat")) == 2
    assert "rare:1" in refs(hits)


@pytest.mark.parametrize("damage", ["deleted", "table", "words"])
@pytest.mark.fault("blocked")
def test_losing_the_cache_changes_no_answer(embedding_memory, home, damage):
    memory = embedding_memory
    for size in (2, 30, 60):  # grown side by side, so that a rebuild numbers the rows differently
        for n in range(4):
            memory.add_run(
                [user(f"car {i % 7} of fleet {n} is {'very ' * (i % 5)}red") for i in range(size)], id=f"r{n}"
            )
            memory.sync()
    before = [memory.recall(query, k=30) for query in ("red car 3", "automobile fleet 2")]
    if damage == "deleted":
        shutil.rmtree(home / "cache")
    else:
        memory.close()
        for file in home.glob("cache/recall-*/" + ("passages.sqlite" if damage == "table" else "*/words-*/meta.json")):
            file.write_bytes(b"garbage" * 1000)
    memory.sync()
    assert [memory.recall(query, k=30) for query in ("red car 3", "automobile fleet 2")] == before


def test_a_deleted_trace_leaves_the_index(filled, home):
    assert filled.recall("timeouts")
    (home / "runs/march.jsonl").unlink()
    assert not filled.recall("timeouts")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"query": " "}, "empty"),
        ({"k": 0}, "positive"),
        ({"kind": "human"}, "no kind"),
        ({"run": "april"}, "no run"),
        ({"since": "03/04/2024"}, "not a date"),
        ({"since": "2024-03-051"}, "not a date"),
        ({"since": "2024-04", "until": "2024/03/05"}, "later than"),
    ],
)
def test_a_bad_search_is_refused_clearly(filled, options, complaint):
    with pytest.raises(ClewError, match=complaint):
        filled.recall(**{"query": "retry"} | options)


def test_a_step_of_some_build_is_not_opened_and_neither_is_one_outside_the_filter(filled):
    assert not filled.recall("why did step 2 of the nightly build fail?")
    assert not filled.recall("step 9", since="2025-01-01")


def test_a_date_alone_finds_what_was_said_then(filled):
    assert {hit.ref for hit in filled.recall("what did we do on 5 March 2024?")} >= {"march:2", "march:9"}


def test_a_request_does_not_wait_for_another_writer_of_the_index(filled, home):
    task = [user("Why did we drop the retry wrapper?")]
    with find_store(home).locks.hold(Lock.STEPS):
        assert filled.run(8000, archive=True).compose(task) == task
    assert filled.run(8000, id="later", archive=True).compose(task) != task
