"""The shipped cases are a fair test, and the reader plants them in any traffic."""

import json
from collections import Counter
from pathlib import Path

import pytest
from histories import agent, exchange, user

from clew import Memory
from clew.errors import ClewError
from clew.store.store import find_store
from clew.words import terms
from clew.workshop.spec.oracles import score_answer
from clew.workshop.spec.schema import load_spec
from clew.workshop.spec.tasks import load_tasks

RECORDED = [
    {"role": "system", "content": "Their own instructions."},
    user("Count the sheep."),
    *(message for i in range(60) for message in exchange(f"count {i}", f"{i} sheep")),
    exchange("never answered")[0],
    user([{"type": "text", "text": "Stop there."}]),
    agent("Stopped."),
]


def tasks_of(home, split="search", **options):
    spec = load_spec("long-horizon", {f"tasks.options.{key}": value for key, value in options.items()})
    return load_tasks(find_store(home), spec, split)


@pytest.fixture(scope="module", params=["search", "held-out"])
def tasks(request, tmp_path_factory):
    return tasks_of(tmp_path_factory.mktemp("store"), request.param)


@pytest.fixture
def far(tasks):
    return [task for task in tasks if task.kind != "control"]


def holders(task, passage):
    return [at for at, message in enumerate(task.history) if passage in message["content"]]


def score(task, answer):
    return score_answer(load_spec("long-horizon"), task, answer, Path())


def is_well_formed(history):
    calls = [call["id"] for message in history for call in message.get("tool_calls", ())]
    roles = [message["role"] for message in history]
    return (
        calls == [message["tool_call_id"] for message in history if message["role"] == "tool"]
        and len(set(calls)) == len(calls)
        and all(roles[at] != roles[at - 1] or roles[at] == "tool" for at in range(1, len(roles)))
        and roles[-1] == "assistant"
    )


def test_a_split_has_every_kind_in_each_of_nine_histories(tasks):
    counts = Counter((task.source, task.kind) for task in tasks)
    assert len(tasks) == 81
    assert len(counts) == 9 * 5
    assert all(is_well_formed(task.history) for task in tasks)


def test_each_piece_of_evidence_stands_once_and_hundreds_of_steps_back(far):
    for task in far:
        places = [holders(task, passage) for passage in task.evidence]
        assert all(len(found) == 1 and len(task.history) - found[0] >= 200 for found in places), task.id
        assert len({found[0] for found in places}) == (2 if task.kind == "two-step" else 1), task.id


def test_no_speaker_has_half_of_the_evidence_or_under_a_fifth(far):
    speakers = Counter(task.history[holders(task, passage)[0]]["role"] for task in far for passage in task.evidence)
    assert all(0.2 < speakers[role] / speakers.total() < 0.5 for role in ("user", "assistant", "tool"))


def test_the_answer_is_in_the_evidence_and_not_in_the_question(far):
    for task in far:
        assert any(right in " ".join(task.evidence) for right in task.answers), task.id
        assert (score(task, task.answers[0]), score(task, task.prompt)) == (1, 0), task.id


def test_an_answer_that_also_gives_a_stale_or_near_value_fails(far):
    assert not any(score(task, f"{task.answers[0]} or {wrong}") for task in far for wrong in task.hidden["wrong"])


def test_a_paraphrase_shares_at_most_one_word_with_its_evidence(far):
    for task in far:
        assert task.kind != "paraphrase" or len(set(terms(task.prompt)) & set(terms(task.evidence[0]))) <= 1, task.id


def test_a_control_reaches_the_model_unchanged(tasks, tmp_path):
    for task in (task for task in tasks if task.kind == "control"):
        history = [*task.history, user(task.prompt)]
        with Memory(tmp_path / task.id) as memory:
            assert memory.run(load_spec("long-horizon").agent.window, coach=False).compose(history) == history
        assert all(holders(task, passage) for passage in task.evidence)


def test_fewer_histories_are_the_same_first_ones(home):
    assert tasks_of(home, histories=2) == tasks_of(home)[:18]


@pytest.mark.parametrize("origin", ["file", "runs"])
def test_the_traffic_may_be_the_users_own(memory, home, tmp_path, origin):
    (file := tmp_path / "run.json").write_text(json.dumps(RECORDED))
    memory.add_run(RECORDED)
    task = tasks_of(home, traffic=str(file) if origin == "file" else "runs", histories=1)[0]
    assert is_well_formed(task.history)
    assert holders(task, "59 sheep") and holders(task, "Stop there.") and holders(task, task.evidence[0])
    assert not holders(task, "Their own instructions.")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"traffic": "runs"}, "the store has 0 steps"), ({"traffic": "no.json"}, "no.json"), ({"far": 1}, "distance")],
)
def test_traffic_that_is_missing_and_unknown_options_are_refused(home, options, complaint):
    with pytest.raises(ClewError, match=complaint):
        tasks_of(home, **options)


def test_a_case_of_the_users_own_must_mark_its_evidence(home, tmp_path):
    (file := tmp_path / "mine.toml").write_text('[[plain]]\nasked = "Who?"\nright = ["Al"]\nsaid = ["user: Al."]')
    with pytest.raises(ClewError, match="no evidence"):
        load_tasks(find_store(home), load_spec("long-horizon", {"tasks.search": str(file)}), "search")
